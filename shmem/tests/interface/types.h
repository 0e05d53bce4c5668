/* The specification's tables of types. They are kept apart from the table that generates the
 * library, so that a name which that one lacks does not compile. */
#pragma once

#define SIGNED_TYPES(X, ...) \
    X(int, int, __VA_ARGS__) X(long, long, __VA_ARGS__) X(long long, longlong, __VA_ARGS__)

#define FLOAT_TYPES(X, ...) X(float, float, __VA_ARGS__) X(double, double, __VA_ARGS__)

#define REAL_TYPES(X, ...) FLOAT_TYPES(X, __VA_ARGS__) X(long double, longdouble, __VA_ARGS__)

#define COMPLEX_TYPES(X, ...) \
    X(float _Complex, complexf, __VA_ARGS__) X(double _Complex, complexd, __VA_ARGS__)

#define SHORT_TYPES(X, ...) X(short, short, __VA_ARGS__) X(unsigned short, ushort, __VA_ARGS__)

#define BITWISE_ATOMIC_TYPES(X, ...) \
    X(unsigned, uint, __VA_ARGS__) \
    X(unsigned long, ulong, __VA_ARGS__) \
    X(unsigned long long, ulonglong, __VA_ARGS__) \
    X(int32_t, int32, __VA_ARGS__) \
    X(int64_t, int64, __VA_ARGS__) \
    X(uint32_t, uint32, __VA_ARGS__) \
    X(uint64_t, uint64, __VA_ARGS__)

#define ATOMIC_TYPES(X, ...) \
    SIGNED_TYPES(X, __VA_ARGS__) \
    BITWISE_ATOMIC_TYPES(X, __VA_ARGS__) \
    X(size_t, size, __VA_ARGS__) \
    X(ptrdiff_t, ptrdiff, __VA_ARGS__)

#define EXTENDED_ATOMIC_TYPES(X, ...) ATOMIC_TYPES(X, __VA_ARGS__) FLOAT_TYPES(X, __VA_ARGS__)

#define BITWISE_REDUCTION_TYPES(X, ...) \
    BITWISE_ATOMIC_TYPES(X, __VA_ARGS__) \
    X(unsigned char, uchar, __VA_ARGS__) \
    X(unsigned short, ushort, __VA_ARGS__) \
    X(int8_t, int8, __VA_ARGS__) \
    X(int16_t, int16, __VA_ARGS__) \
    X(uint8_t, uint8, __VA_ARGS__) \
    X(uint16_t, uint16, __VA_ARGS__) \
    X(size_t, size, __VA_ARGS__)

#define RMA_TYPES(X, ...) \
    BITWISE_REDUCTION_TYPES(X, __VA_ARGS__) \
    SIGNED_TYPES(X, __VA_ARGS__) \
    REAL_TYPES(X, __VA_ARGS__) \
    X(char, char, __VA_ARGS__) \
    X(signed char, schar, __VA_ARGS__) \
    X(short, short, __VA_ARGS__) \
    X(ptrdiff_t, ptrdiff, __VA_ARGS__)

/* The two ways to name a routine. */
#define TYPED(name, routine) shmem_##name##_##routine
#define GENERIC(name, routine) shmem_##routine
#define IN_BOTH_STYLES(TYPES, X, ...) TYPES(X, TYPED, __VA_ARGS__) TYPES(X, GENERIC, __VA_ARGS__)

/* The four ways to call a one-sided routine on a rank of the world. */
#define BY_TYPE(name, routine, pe, ...) shmem_##name##_##routine(__VA_ARGS__, pe)
#define BY_GENERIC(name, routine, pe, ...) shmem_##routine(__VA_ARGS__, pe)
#define BY_TYPE_IN_CONTEXT(name, routine, pe, ...) \
    shmem_ctx_##name##_##routine(context, __VA_ARGS__, in_context(pe))
#define BY_GENERIC_IN_CONTEXT(name, routine, pe, ...) \
    shmem_##routine(context, __VA_ARGS__, in_context(pe))
#define IN_ALL_STYLES(TYPES, X, topic) \
    TYPES(X, BY_TYPE, topic) \
    TYPES(X, BY_GENERIC, topic) \
    TYPES(X, BY_TYPE_IN_CONTEXT, topic) \
    TYPES(X, BY_GENERIC_IN_CONTEXT, topic)

#define RUN(T, name, STYLE, topic) topic##_##name##_##STYLE();
