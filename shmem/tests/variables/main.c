/* A thread and a signal handler write variables all the time, and no write is lost. The argument
 * says what happens first. With PLUGIN defined, OpenSHMEM is in that library, loaded by dlopen. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "variables.h"

static struct variables variables;
static volatile long bins[256 * KIB], ticks, is_child;

/* It is on the stack, which nothing moves. */
struct tally {
    atomic_long counts, ticks, must_stop;
};
static struct tally *tally;

static void *count(void *unused)
{
    for (unsigned i = 0; !tally->must_stop; i++, tally->counts++)
        bins[i * 2654435761u % COUNT(bins)]++;
    return unused;
}

static void tick(int signal)
{
    (void)signal;
    ticks++, tally->ticks++;
}

static void mark_child(void) { is_child = 1; }

/* Returns in the child, unless that `only_exits`. */
static void hand_over_to_child(bool only_exits)
{
    int status;
    pid_t child = fork();
    if (child == 0 && only_exits)
        _exit(!is_child);
    if (child == 0) {
        is_child = 0;
        return;
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0 && !is_child);
    if (only_exits)
        return;
    CHECK(variables.signal == 0);
    exit(0);
}

static void run(bool are_mapped)
{
#ifdef PLUGIN
    void (*use_variables)(struct variables *, bool);
    void *plugin = dlopen(PLUGIN, RTLD_NOW | RTLD_GLOBAL);
    CHECK(plugin && (*(void **)&use_variables = dlsym(plugin, "use_variables")));
    are_mapped = false;
#endif
    use_variables(&variables, are_mapped);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    bool forks = strstr(argv[1], "fork"), has_thread = strstr(argv[1], "thread");
    bool closes = strstr(argv[1], "close");
    struct tally own = {0};
    tally = &own;
    pthread_atfork(NULL, NULL, mark_child);
    if (forks)
        hand_over_to_child(false);
    /* Other files take the numbers of the descriptors that the library has opened. */
    for (int number = 3; closes && number < 32; number++)
        if (number != atoi(getenv("STANDPIPE_JOB_FD")))
            CHECK(dup2(0, number) == number);

    pthread_t thread;
    sigset_t alarm;
    CHECK(sigemptyset(&alarm) == 0 && sigaddset(&alarm, SIGALRM) == 0);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    CHECK(!has_thread || pthread_create(&thread, NULL, count, NULL) == 0);
    pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);

    run(!closes && !(forks && has_thread));

    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    own.must_stop = 1;
    CHECK(!has_thread || pthread_join(thread, NULL) == 0);
    long counts = 0;
    FOR(i, COUNT(bins))
        counts += bins[i];
    CHECK(counts == own.counts && ticks == own.ticks && ticks > 0);
    hand_over_to_child(true);
}
