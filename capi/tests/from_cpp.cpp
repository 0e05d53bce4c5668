// The header compiles and links as C++, and a lambda can be a handler.
#include <standpipe.h>

int main() {
    sp_client *client;
    sp_context *cx;
    size_t received = 0;
    auto count = [](sp_token *, const sp_arrival *arrival, void *user) {
        *static_cast<size_t *>(user) += arrival->message.len;
    };
    const sp_message message{0, "hello", 5, nullptr, 0};
    return sp_init(nullptr, &client) || sp_on(client, 0, SP_PLAIN, count, &received) ||
           sp_open(client, 0, &cx) || sp_send(cx, {0, 0}, &message) || sp_finish(cx) ||
           sp_close(client) || received != 5;
}
