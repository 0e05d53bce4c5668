// A context's view of the segments that are mapped here, and the steps of an access through it.
// Names that end in `_` are for this header alone. The structs are those of
// core/src/protocols/memory/segments.rs, and the steps are those of core/src/blocks/copy/fences.rs.
// ThreadSanitizer knows no fences, so it gets the library's calls.
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define SP_SANITIZED_
#endif
#endif
#if !defined(SP_NO_INLINE) && !defined(__SANITIZE_THREAD__) && !defined(SP_SANITIZED_) && \
    defined(__GNUC__) && defined(__linux__) && \
    defined(__LP64__) && (defined(__x86_64__) || defined(__aarch64__))
#define SP_VIEW_

// Unlike a static function, this can be used in a program's own inline functions.
#define SP_INLINE_ extern __inline__ __attribute__((__gnu_inline__, __always_inline__))
// A plain hint means one in ten, and after ten of those the compiler would favour the library's call.
#if __GNUC__ >= 9 || (defined(__clang__) && __clang_major__ >= 11)
#define SP_RARELY_(condition) __builtin_expect_with_probability(!!(condition), 0, 0.9999)
#else
#define SP_RARELY_(condition) __builtin_expect(!!(condition), 0)
#endif
#ifdef __cplusplus
#define SP_CAST_(type, value) static_cast<type>(value)
#else
#define SP_CAST_(type, value) ((type)(value))
#endif

enum { SP_NEAR_ = 32, SP_SLOTS_ = 1 << 17, SP_ALARM_ = 1 << 30 };
enum { SP_LOAD_ = 1, SP_SWAP_ = 2, SP_CAS_ = 4, SP_ADD_ = 8, SP_AND_ = 0x80, SP_OR_ = 0x100, SP_XOR_ = 0x200 };

struct sp_generations_ {
  // It has `SP_ALARM_` if the rank may be dead.
  uint32_t alarm;
  uint32_t other[15];
  // A block is live while the slot that its generation names has that generation.
  uint32_t slots[SP_SLOTS_];
};

struct sp_segment_ {
  unsigned char *start;
  size_t len;
  const struct sp_generations_ *generations;
  // A word that starts below this is inside. It is zero while only the library may reach the rank.
  uint64_t limit;
  uint64_t other[3];
  // Not zero while a context of the rank may be asleep on a word. Null means that it always may.
  const uint32_t *watchers;
  bool has_atomics;
};

struct sp_view_ {
  // The segments of `centred_count` ranks around this one, from `centred_first`.
  struct sp_segment_ *centred;
  uint32_t centred_first, centred_count;
  size_t *atomics;
  struct sp_segment_ first[SP_NEAR_];
  // Twice the puts since the last full fence, or odd if it was due for another reason.
  uint64_t unfenced_puts;
  uint64_t fenced_puts, gets;
};

// The library has the same hash of its own structs. The first term counts changes of meaning.
#define SP_MIX_(hash, term) (((hash) * 257 + (term)) % 1000000007)
#define SP_MIX4_(hash, a, b, c, d) SP_MIX_(SP_MIX_(SP_MIX_(SP_MIX_(hash, a), b), c), d)
enum {
  SP_TABLE_LAYOUT_ = SP_MIX4_(UINT64_C(1), SP_NEAR_, SP_ALARM_, offsetof(struct sp_generations_, slots),
                              sizeof(struct sp_generations_)),
  SP_RANGE_LAYOUT_ = SP_MIX4_(UINT64_C(0) + SP_TABLE_LAYOUT_, offsetof(struct sp_segment_, start),
                              offsetof(struct sp_segment_, generations), offsetof(struct sp_segment_, limit),
                              offsetof(struct sp_segment_, watchers)),
  SP_SEGMENT_LAYOUT_ = SP_MIX4_(UINT64_C(0) + SP_RANGE_LAYOUT_, offsetof(struct sp_segment_, has_atomics),
                                sizeof(struct sp_segment_), offsetof(struct sp_view_, centred),
                                offsetof(struct sp_view_, centred_first)),
  SP_RANKS_LAYOUT_ = SP_MIX4_(UINT64_C(0) + SP_SEGMENT_LAYOUT_, offsetof(struct sp_view_, centred_count),
                              offsetof(struct sp_view_, atomics), offsetof(struct sp_view_, first),
                              offsetof(struct sp_view_, unfenced_puts)),
  SP_VIEW_LAYOUT_ = SP_MIX_(SP_MIX_(UINT64_C(0) + SP_RANKS_LAYOUT_, offsetof(struct sp_view_, fenced_puts)),
                            offsetof(struct sp_view_, gets))
};

typedef uint16_t __attribute__((__may_alias__)) sp_u16_;
typedef uint32_t __attribute__((__may_alias__)) sp_u32_;
typedef uint64_t __attribute__((__may_alias__)) sp_u64_;

// The thread pointer, which tells live threads apart.
SP_INLINE_ uintptr_t sp_thread_(void) {
  uintptr_t thread;
#ifdef __x86_64__
  __asm__("mov{q %%fs:0, %0| %0, qword ptr fs:0}" : "=r"(thread));
#else
  __asm__("mrs %0, tpidr_el0" : "=r"(thread));
#endif
  return thread;
}

SP_INLINE_ struct sp_segment_ *sp_segment_of_(struct sp_view_ *view, uint32_t rank) {
  if (SP_RARELY_(rank >= SP_NEAR_)) {
    uint32_t place = rank - view->centred_first;
    return place < view->centred_count ? &view->centred[place] : NULL;
  }
  return &view->first[rank];
}

// The address of an aligned word of 1, 2, 4 or 8 bytes in a live block, or null for the library to
// decide. `segment` can be null.
SP_INLINE_ void *sp_word_at_(const struct sp_segment_ *segment, uint32_t generation, uint64_t offset, size_t len) {
  const struct sp_generations_ *table;
  uint32_t stale;
  if (SP_RARELY_(!segment) || SP_RARELY_(offset >= segment->limit) || SP_RARELY_(offset & (len - 1))) return NULL;
  table = segment->generations;
  stale = __atomic_load_n(table->slots + generation % SP_SLOTS_, __ATOMIC_RELAXED) ^ generation;
  if (SP_RARELY_(stale | (__atomic_load_n(&table->alarm, __ATOMIC_RELAXED) & SP_ALARM_))) return NULL;
  if (!segment->start) __builtin_unreachable();
  return segment->start + offset;
}

// A word in the program's memory, at any alignment. The assembly hides the object, or the compiler
// would warn of the lengths that it does not have.
SP_INLINE_ uint64_t sp_read_(const void *from, size_t len) {
  uint64_t bits = 0;
  if (!__builtin_constant_p(len)) __asm__("" : "+r"(from));
  if (len == 8) __builtin_memcpy(&bits, from, 8);
  else if (len == 4) __builtin_memcpy(&bits, from, 4);
  else if (len == 2) __builtin_memcpy(&bits, from, 2);
  else __builtin_memcpy(&bits, from, 1);
  return bits;
}

SP_INLINE_ void sp_write_(void *to, uint64_t bits, size_t len) {
  if (!__builtin_constant_p(len)) __asm__("" : "+r"(to));
  if (len == 8) __builtin_memcpy(to, &bits, 8);
  else if (len == 4) __builtin_memcpy(to, &bits, 4);
  else if (len == 2) __builtin_memcpy(to, &bits, 2);
  else __builtin_memcpy(to, &bits, 1);
}

// Keeps a load from passing the puts that have completed.
SP_INLINE_ void sp_before_get_(struct sp_view_ *view) {
  if (SP_RARELY_(view->unfenced_puts)) {
    view->fenced_puts += view->unfenced_puts / 2;
    view->unfenced_puts = 0;
    // Its partner is the same fence in a peer that puts and then gets.
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
  }
}

// A put. Unless it `completes`, a flush does that.
SP_INLINE_ void sp_store_(struct sp_view_ *view, void *at, const void *data, size_t len, bool completes) {
  uint64_t bits = sp_read_(data, len);
  if (len == 8) __atomic_store_n(SP_CAST_(sp_u64_ *, at), bits, __ATOMIC_RELAXED);
  else if (len == 4) __atomic_store_n(SP_CAST_(sp_u32_ *, at), SP_CAST_(uint32_t, bits), __ATOMIC_RELAXED);
  else if (len == 2) __atomic_store_n(SP_CAST_(sp_u16_ *, at), SP_CAST_(uint16_t, bits), __ATOMIC_RELAXED);
  else __atomic_store_n(SP_CAST_(unsigned char *, at), SP_CAST_(unsigned char, bits), __ATOMIC_RELAXED);
  if (completes) {
    // Its partner is the acquire after a get or an atomic.
    __atomic_thread_fence(__ATOMIC_RELEASE);
    view->unfenced_puts += 2;
  } else {
    view->fenced_puts++;
  }
}

// The load of a get, or of an atomic.
SP_INLINE_ uint64_t sp_load_bits_(struct sp_view_ *view, void *at, size_t len) {
  uint64_t bits;
  sp_before_get_(view);
  if (len == 8) bits = __atomic_load_n(SP_CAST_(sp_u64_ *, at), __ATOMIC_RELAXED);
  else if (len == 4) bits = __atomic_load_n(SP_CAST_(sp_u32_ *, at), __ATOMIC_RELAXED);
  else if (len == 2) bits = __atomic_load_n(SP_CAST_(sp_u16_ *, at), __ATOMIC_RELAXED);
  else bits = __atomic_load_n(SP_CAST_(unsigned char *, at), __ATOMIC_RELAXED);
  // Its partner is the release after a put.
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
  return bits;
}

// A get.
SP_INLINE_ void sp_load_(struct sp_view_ *view, void *at, void *into, size_t len) {
  uint64_t bits = sp_load_bits_(view, at, len);
  view->gets++;
  sp_write_(into, bits, len);
}

#define SP_UPDATE_(type)                                                                     \
  type *word = SP_CAST_(type *, at), value = SP_CAST_(type, operand), seen = SP_CAST_(type, expected); \
  if (op == SP_ADD_) seen = __atomic_fetch_add(word, value, __ATOMIC_RELAXED);               \
  else if (op == SP_SWAP_) seen = __atomic_exchange_n(word, value, __ATOMIC_RELAXED);        \
  else if (op == SP_AND_) seen = __atomic_fetch_and(word, value, __ATOMIC_RELAXED);          \
  else if (op == SP_OR_) seen = __atomic_fetch_or(word, value, __ATOMIC_RELAXED);            \
  else if (op == SP_XOR_) seen = __atomic_fetch_xor(word, value, __ATOMIC_RELAXED);          \
  else __atomic_compare_exchange_n(word, &seen, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED); \
  old = seen

// An atomic on 4 or 8 bytes of a segment that `has_atomics`, which gives the old bits. `op` is one of
// those above, and `SP_ADD_` is for integers. After any but `SP_LOAD_`, ask `sp_is_watched_`.
SP_INLINE_ uint64_t sp_apply_(struct sp_view_ *view, void *at, size_t len, uint32_t op, uint64_t operand,
                              uint64_t expected) {
  uint64_t old;
  if (op == SP_LOAD_) {
    old = sp_load_bits_(view, at, len);
  } else {
    // On x86 the update is a full fence by itself.
#ifndef __x86_64__
    sp_before_get_(view);
#endif
    if (len == 8) {
      SP_UPDATE_(sp_u64_);
    } else {
      SP_UPDATE_(sp_u32_);
    }
    // Its partners are the fences before a get, and before a watcher's sleep.
#ifdef __x86_64__
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
  }
  __atomic_store_n(view->atomics, __atomic_load_n(view->atomics, __ATOMIC_RELAXED) + 1, __ATOMIC_RELAXED);
  return old;
}

// Whether the library has to wake the rank after an update.
SP_INLINE_ bool sp_is_watched_(const struct sp_segment_ *segment) {
  return SP_RARELY_(!segment->watchers || __atomic_load_n(segment->watchers, __ATOMIC_RELAXED));
}

#endif  // SP_VIEW_
