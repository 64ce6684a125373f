/* A member on the C client. members.rs describes its arguments and what it prints. */

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include "session.h"

#define NAME_BYTES 256

static zhandle_t *session;
static sem_t signal_changed, ticket_deleted;

static void report_expiry(zhandle_t *, int, int, const char *, void *);
static void wake(zhandle_t *, int, int, const char *, void *);
static void *watch_signal(void *);
static void *write_nodes(void *);
static void take_lock(const char *, char *);

int main(int count, char **arguments) {
    SAME(count, 4);
    signal(SIGPIPE, SIG_IGN);
    setvbuf(stdout, NULL, _IOLBF, 0);
    sem_init(&signal_changed, 0, 0);
    sem_init(&ticket_deleted, 0, 0);
    session = open_session(arguments[1], report_expiry);

    pthread_t watcher, writer;
    SAME(pthread_create(&watcher, NULL, watch_signal, NULL), 0);
    SAME(pthread_create(&writer, NULL, write_nodes, arguments[3]), 0);

    char ticket[NAME_BYTES];
    take_lock(arguments[2], ticket);
    printf("locked\n");
    while (getchar() != EOF) {}
    SAME(zoo_delete(session, ticket, -1), ZOK);
    _exit(0);
}

static void report_expiry(zhandle_t *from, int type, int state, const char *path, void *context) {
    (void)from, (void)path, (void)context;
    if (type == ZOO_SESSION_EVENT && state == ZOO_EXPIRED_SESSION_STATE) printf("expired\n");
}

/* A reconnect wakes nobody, so a watch works after it only if the server has restored it. */
static void wake(zhandle_t *from, int type, int state, const char *path, void *semaphore) {
    (void)from, (void)state, (void)path;
    if (type != ZOO_SESSION_EVENT) sem_post(semaphore);
}

/* Whether a call lost its connection. Any other failure ends the program. */
static int is_unanswered(int code) {
    if (code == ZCONNECTIONLOSS || code == ZOPERATIONTIMEOUT) {
        usleep(POLL_MICROSECONDS);
        return 1;
    }
    SAME(code, ZOK);
    return 0;
}

static void *watch_signal(void *unused) {
    for (;;) {
        char value[NAME_BYTES];
        int length = sizeof value;
        int code = zoo_wget(session, "/signal", wake, &signal_changed, value, &length, NULL);
        if (is_unanswered(code)) continue;
        printf("saw %.*s\n", length, value);
        sem_wait(&signal_changed);
    }
    return unused;
}

static void *write_nodes(void *folder) {
    for (int number = 0;; number++) {
        char path[NAME_BYTES];
        snprintf(path, sizeof path, "%s/%d", (const char *)folder, number);
        if (!is_unanswered(create(session, path, "", ZOO_PERSISTENT))) printf("wrote %d\n", number);
        usleep(50000);
    }
    return NULL;
}

/* The C client has no lock of its own. This one is for two members, so one ticket can be ahead. */
static void take_lock(const char *lock, char *ticket) {
    char path[NAME_BYTES];
    snprintf(path, sizeof path, "%s/ticket-", lock);
    int mode = ZOO_EPHEMERAL_SEQUENTIAL;
    SAME(zoo_create(session, path, "", 0, &ZOO_OPEN_ACL_UNSAFE, mode, ticket, NAME_BYTES), ZOK);
    struct String_vector names;
    while (is_unanswered(zoo_get_children(session, lock, 0, &names))) {}
    for (int index = 0; index < names.count; index++) {
        snprintf(path, sizeof path, "%s/%s", lock, names.data[index]);
        if (strcmp(path, ticket) >= 0) continue;
        while (is_unanswered(zoo_wexists(session, path, wake, &ticket_deleted, NULL))) {}
        sem_wait(&ticket_deleted);
    }
    deallocate_String_vector(&names);
}
