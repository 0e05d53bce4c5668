// The header compiles and links as C++, and a lambda can be a handler.
#include <standpipe.h>

// The inline calls, in a function that is inline itself.
inline bool counts(sp_context *cx) {
    sp_remote block;
    sp_domain domain;
    uint32_t word = 2, old = 0;
    return !(sp_alloc_local(cx, 8, &block) || sp_domain_create(cx, nullptr, SP_U32, SP_ADD, 0, &domain) ||
             ::sp_put(cx, sp_slice(block, 0, 4), &word, sizeof word) ||
             sp_fetch(cx, &domain, block, SP_ADD, &word, &old) || sp_get(cx, block, &word, sizeof word)) &&
           old == 2 && word == 4;
}

int main() {
    sp_client *client;
    sp_context *cx;
    size_t received = 0;
    auto count = [](sp_token *, const sp_arrival *arrival, void *user) {
        *static_cast<size_t *>(user) += arrival->message.len;
    };
    const sp_message message{0, "hello", 5, nullptr, 0};
    return sp_init(nullptr, &client) || sp_on(client, 0, SP_PLAIN, count, &received) ||
           sp_open(client, 0, &cx) || sp_send(cx, {0, 0}, &message) || !counts(cx) ||
           sp_finish(cx) || sp_close(client) || received != 5;
}
