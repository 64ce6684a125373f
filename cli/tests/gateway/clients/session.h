/* What both C programs need: a connected session, and a check that ends the program. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zookeeper/zookeeper.h>

#define POLL_MICROSECONDS 20000
#define POLLS_IN_A_MINUTE 3000

#define SAME(actual, expected) same(__LINE__, #actual, (actual), (expected))

/* Waits for up to a minute until the condition holds. */
#define EVENTUALLY(condition)                                                   \
    do {                                                                        \
        for (int polls = 0; !(condition) && polls < POLLS_IN_A_MINUTE; polls++) \
            usleep(POLL_MICROSECONDS);                                          \
        SAME(condition, 1);                                                     \
    } while (0)

static void same(int line, const char *what, long long actual, long long expected) {
    if (actual != expected) {
        fprintf(stderr, "line %d: %s: expected %lld, got %lld\n", line, what, expected, actual);
        _exit(1);
    }
}

/* Starts to connect. With an id, it asks for that session. */
static zhandle_t *start_session(const char *hosts, watcher_fn watcher, const clientid_t *id) {
    zoo_set_debug_level(ZOO_LOG_LEVEL_WARN);
    zhandle_t *session = zookeeper_init(hosts, watcher, 40000, id, NULL, 0);
    SAME(session != NULL, 1);
    return session;
}

static zhandle_t *open_session(const char *hosts, watcher_fn watcher) {
    zhandle_t *session = start_session(hosts, watcher, NULL);
    EVENTUALLY(zoo_state(session) == ZOO_CONNECTED_STATE);
    return session;
}

/* Creates a node that is open to all. */
static int create(zhandle_t *session, const char *path, const char *text, int mode) {
    int length = text ? (int)strlen(text) : -1;
    return zoo_create(session, path, text, length, &ZOO_OPEN_ACL_UNSAFE, mode, NULL, 0);
}
