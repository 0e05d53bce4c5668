// The headers from C++, with objects that are constructed before shmem_init.
#include <pshmem.h>
#include <shmem.h>
#include <shmemx.h>

#include <array>
#include <cassert>
#include <string>

namespace {
std::string constructed(100, 'x');
std::array<long, 2> cells{{1, 2}};
long total;
} // namespace

int main()
{
    shmem_init();
    const int me = shmem_my_pe(), pes = shmem_n_pes(), next = (me + 1) % pes;
    shmem_ctx_t context = SHMEM_CTX_INVALID;
    assert(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
    shmem_ctx_long_p(context, &cells[0], next, next);
    shmem_ctx_destroy(context);
    shmem_barrier_all();
    assert(cells[0] == me);
    assert(shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &total, &cells[1], 1) == 0 && total == 2 * pes);
    shmem_finalize();
    assert(constructed == std::string(100, 'x'));
}
