// The calls below are macros too. They do the common case in place, with the library's checks, and
// leave all else to it, errors included. `(sp_put)(...)` and `&sp_put` name the library's function,
// and with SP_NO_INLINE defined there are no such macros.
#ifdef SP_VIEW_

// How every context starts: see capi/src/context/lease.rs. The lease has the ticket of the one thread
// that may use the view, or zero during a call.
struct sp_context_start_ {
  const uintptr_t *lease;
  struct sp_view_ *view;
};

// The view, if this thread may use it. A header of another layout works out other tickets, and so
// gets no further than the library's calls.
SP_INLINE_ struct sp_view_ *sp_view_of_(sp_context *cx) {
  struct sp_context_start_ *start = SP_CAST_(struct sp_context_start_ *, SP_CAST_(void *, cx));
  const uintptr_t *lease;
  if (SP_RARELY_(!cx)) return NULL;
  // Its partner is the release that grants the lease.
  lease = __atomic_load_n(&start->lease, __ATOMIC_ACQUIRE);
  if (SP_RARELY_(__atomic_load_n(lease, __ATOMIC_RELAXED) != sp_thread_() + SP_VIEW_LAYOUT_)) return NULL;
  if (!start->view) __builtin_unreachable();
  return start->view;
}

struct sp_access_ {
  struct sp_view_ *view;
  struct sp_segment_ *segment;
  void *at;
};

// Says whether the front of a run is a word that this thread can reach.
SP_INLINE_ bool sp_reach_(sp_context *cx, sp_remote run, size_t len, struct sp_access_ *it) {
  if (len != 8 && len != 4 && len != 2 && len != 1) return false;
  if (SP_RARELY_(len > run.bits[2]) || !(it->view = sp_view_of_(cx))) return false;
  it->segment = sp_segment_of_(it->view, SP_CAST_(uint32_t, run.bits[0]));
  it->at = sp_word_at_(it->segment, SP_CAST_(uint32_t, run.bits[0] >> 32), run.bits[1], len);
  return it->at != NULL;
}

// A pointer's words are its rank below its generation, its address, and its length. Making one anew
// for the library's call lets the original stay in registers.
SP_INLINE_ sp_remote sp_remote_(uint64_t block, uint64_t address, uint64_t len) {
  sp_remote run;
  run.bits[0] = block;
  run.bits[1] = address;
  run.bits[2] = len;
  return run;
}

#define SP_ANEW_(run) sp_remote_((run).bits[0], (run).bits[1], (run).bits[2])

SP_INLINE_ sp_remote sp_on_rank_(sp_symmetric block, size_t rank) {
  return sp_remote_(block.bits[0] >> 32 << 32 | (rank < UINT32_MAX ? rank : UINT32_MAX), block.bits[1], block.bits[2]);
}

SP_INLINE_ sp_remote sp_slice_(sp_remote run, size_t offset, size_t len) {
  const uint64_t nowhere = UINT64_C(1) << 63;
  if (SP_RARELY_(len > run.bits[2]) || SP_RARELY_(offset > run.bits[2] - len)) {
    if (len > SIZE_MAX - offset) len = SIZE_MAX - offset;
    if (offset + len > run.bits[2]) {
      return sp_remote_(run.bits[0], nowhere, len == 0 ? 1 : len < nowhere / 2 ? len : nowhere / 2);
    }
  }
  return sp_remote_(run.bits[0], run.bits[1] + offset, len);
}

SP_INLINE_ size_t sp_remote_rank_(sp_remote run) { return run.bits[0] & UINT32_MAX; }

SP_INLINE_ size_t sp_remote_len_(sp_remote run) { return run.bits[2]; }

SP_INLINE_ bool sp_try_put_(sp_context *cx, sp_remote to, const void *data, size_t len, bool completes) {
  struct sp_access_ it = {NULL, NULL, NULL};
  if (SP_RARELY_(!data) || !sp_reach_(cx, to, len, &it)) return false;
  sp_store_(it.view, it.at, data, len, completes);
  return true;
}

SP_INLINE_ sp_status sp_put_(sp_context *cx, sp_remote to, const void *data, size_t len) {
  return sp_try_put_(cx, to, data, len, true) ? SP_OK : sp_put(cx, SP_ANEW_(to), data, len);
}

SP_INLINE_ sp_status sp_put_unflushed_(sp_context *cx, sp_remote to, const void *data, size_t len) {
  return sp_try_put_(cx, to, data, len, false) ? SP_OK : sp_put_unflushed(cx, SP_ANEW_(to), data, len);
}

SP_INLINE_ sp_status sp_get_(sp_context *cx, sp_remote from, void *into, size_t len) {
  struct sp_access_ it = {NULL, NULL, NULL};
  if (SP_RARELY_(!into) || !sp_reach_(cx, from, len, &it)) return sp_get(cx, SP_ANEW_(from), into, len);
  sp_load_(it.view, it.at, into, len);
  return SP_OK;
}

// A domain's second word has the operations for which there is an instruction: 16 bits for words of
// 4 bytes, and 16 for words of 8. Each has this bit too if the domain releases.
enum { SP_RELEASES_ = 0x8000 };

SP_INLINE_ bool sp_try_atomic_of_(size_t len, sp_context *cx, uint64_t ops, sp_remote word, sp_op op,
                                  const void *operands, void *old) {
  struct sp_access_ it = {NULL, NULL, NULL};
  uint64_t operand = 0, expected = 0, bits;
  if (!(ops & op) || !sp_reach_(cx, word, len, &it) || SP_RARELY_(!it.segment->has_atomics)) return false;
  // The compiler has to forget the objects, which have the length of only one of the two calls.
  __asm__("" : "+r"(operands));
  if (op != SP_GET) operand = sp_read_(operands, len);
  if (op == SP_COMPARE_SWAP) {
    expected = operand;
    operand = sp_read_(SP_CAST_(const char *, operands) + len, len);
  }
  // Its partner is the acquire after a get or an atomic.
  if (ops & SP_RELEASES_) __atomic_thread_fence(__ATOMIC_RELEASE);
  bits = sp_apply_(it.view, it.at, len, op, operand, expected);
  if (op != SP_GET && sp_is_watched_(it.segment)) sp_wake_(cx, sp_remote_rank_(word));
  if (old) {
    __asm__("" : "+r"(old));
    sp_write_(old, bits, len);
  }
  return true;
}

SP_INLINE_ bool sp_try_atomic_(sp_context *cx, const sp_domain *domain, sp_remote word, sp_op op,
                               const void *operands, void *old) {
  if (op > SP_XOR || (op & (op - 1)) || SP_RARELY_(op != SP_GET && !operands)) return false;
  if (SP_RARELY_(!domain || domain->opaque[0] != SP_DOMAIN_MARK_)) return false;
  return sp_try_atomic_of_(8, cx, domain->opaque[1] >> 16, word, op, operands, old) ||
         sp_try_atomic_of_(4, cx, domain->opaque[1], word, op, operands, old);
}

SP_INLINE_ sp_status sp_fetch_(sp_context *cx, const sp_domain *domain, sp_remote word, sp_op op,
                               const void *operands, void *old) {
  if (old && sp_try_atomic_(cx, domain, word, op, operands, old)) return SP_OK;
  return sp_fetch(cx, domain, SP_ANEW_(word), op, operands, old);
}

SP_INLINE_ sp_status sp_update_(sp_context *cx, const sp_domain *domain, sp_remote word, sp_op op,
                                const void *operands) {
  if (sp_try_atomic_(cx, domain, word, op, operands, NULL)) return SP_OK;
  return sp_update(cx, domain, SP_ANEW_(word), op, operands);
}

// The parts of a message go in registers, as each store to the stack waits behind those to the ring.
SP_INLINE_ sp_status sp_send_by_(sp_status (*call)(sp_context *, sp_endpoint, const sp_message *), sp_context *cx,
                                 sp_endpoint to, const sp_message *message) {
  sp_message anew;
  if (SP_RARELY_(!message)) return call(cx, to, NULL);
  if (!message->arg_count) {
    const void *payload = message->payload;
    sp_status status;
    // As in `sp_read_`.
    if (!__builtin_constant_p(message->len)) __asm__("" : "+r"(payload));
    if (message->len == 8 && payload) status = sp_send_word_(cx, to, message->number, sp_read_(payload, 8));
    else status = sp_send_at_once_(cx, to, message->number, payload, message->len);
    if (!SP_RARELY_(status == SP_WOULD_BLOCK)) return status;
  }
  anew.number = message->number;
  anew.payload = message->payload;
  anew.len = message->len;
  anew.args = message->args;
  anew.arg_count = message->arg_count;
  return call(cx, to, &anew);
}

// They are variadic for the commas of compound literals.
#define sp_open(...) sp_open_for_(SP_VIEW_LAYOUT_, __VA_ARGS__)
#define sp_send(...) sp_send_by_(sp_send, __VA_ARGS__)
#define sp_try_send(...) sp_send_by_(sp_try_send, __VA_ARGS__)
#define sp_on_rank(...) sp_on_rank_(__VA_ARGS__)
#define sp_slice(...) sp_slice_(__VA_ARGS__)
#define sp_remote_rank(...) sp_remote_rank_(__VA_ARGS__)
#define sp_remote_len(...) sp_remote_len_(__VA_ARGS__)
#define sp_put(...) sp_put_(__VA_ARGS__)
#define sp_put_unflushed(...) sp_put_unflushed_(__VA_ARGS__)
#define sp_get(...) sp_get_(__VA_ARGS__)
#define sp_fetch(...) sp_fetch_(__VA_ARGS__)
#define sp_update(...) sp_update_(__VA_ARGS__)

#endif  // SP_VIEW_
