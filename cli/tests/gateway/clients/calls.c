/* Checks the C client's calls. The arguments are a connect string and the checks to run. */

#include <signal.h>
#include <stdatomic.h>

#include "session.h"

#define NAME_BYTES 64
#define PIPELINED_WRITES 200

static const char *hosts;

static void expect_data(zhandle_t *session, const char *path, const char *expected) {
    char data[NAME_BYTES] = {0};
    int length = sizeof data - 1;
    SAME(zoo_get(session, path, 0, data, &length, NULL), ZOK);
    SAME(length, expected ? (int)strlen(expected) : -1);
    SAME(strcmp(data, expected ? expected : ""), 0);
}

static void nodes_keep_their_data_and_stat(zhandle_t *session) {
    SAME(create(session, "/nodes", NULL, ZOO_PERSISTENT), ZOK);
    expect_data(session, "/nodes", NULL);
    SAME(create(session, "/nodes", "", ZOO_PERSISTENT), ZNODEEXISTS);
    SAME(create(session, "/missing/child", "", ZOO_PERSISTENT), ZNONODE);

    char path[NAME_BYTES];
    struct Stat created, changed, parent;
    SAME(zoo_create2(session, "/nodes/n-", "old", 3, &ZOO_OPEN_ACL_UNSAFE, ZOO_EPHEMERAL_SEQUENTIAL,
                     path, sizeof path, &created),
         ZOK);
    SAME(strcmp(path, "/nodes/n-0000000000"), 0);
    SAME(created.ephemeralOwner, zoo_client_id(session)->client_id);
    SAME(zoo_set(session, path, "newer", 5, 7), ZBADVERSION);
    SAME(zoo_set2(session, path, "newer", 5, 0, &changed), ZOK);
    SAME(changed.version, 1);
    SAME(changed.dataLength, 5);
    SAME(changed.mzxid > created.czxid, 1);
    expect_data(session, path, "newer");

    struct String_vector names;
    SAME(zoo_get_children2(session, "/nodes", 0, &names, &parent), ZOK);
    SAME(names.count, 1);
    SAME(strcmp(names.data[0], "n-0000000000"), 0);
    SAME(parent.pzxid, created.czxid);
    deallocate_String_vector(&names);

    SAME(zoo_delete(session, "/nodes", -1), ZNOTEMPTY);
    SAME(zoo_delete(session, path, 1), ZOK);
    SAME(zoo_exists(session, path, 0, NULL), ZNONODE);
}

/* Keeps the type of the watch's event in its context. */
static void note_event(zhandle_t *from, int type, int state, const char *path, void *context) {
    (void)from, (void)state, (void)path;
    if (type != ZOO_SESSION_EVENT) atomic_store((atomic_int *)context, type);
}

static void watches_report_each_kind_of_change(zhandle_t *session) {
    static atomic_int on_create, on_data, on_children, on_delete;
    zhandle_t *other = open_session(hosts, NULL);
    SAME(zoo_wexists(session, "/watched", note_event, &on_create, NULL), ZNONODE);
    SAME(create(other, "/watched", "", ZOO_PERSISTENT), ZOK);
    EVENTUALLY(on_create == ZOO_CREATED_EVENT);

    struct String_vector names;
    SAME(zoo_wexists(session, "/watched", note_event, &on_data, NULL), ZOK);
    SAME(zoo_wget_children(session, "/watched", note_event, &on_children, &names), ZOK);
    deallocate_String_vector(&names);
    SAME(zoo_set(other, "/watched", "1", 1, -1), ZOK);
    EVENTUALLY(on_data == ZOO_CHANGED_EVENT);
    SAME(on_children, 0);
    SAME(create(other, "/watched/owned", "", ZOO_EPHEMERAL), ZOK);
    EVENTUALLY(on_children == ZOO_CHILD_EVENT);

    SAME(zoo_wexists(session, "/watched/owned", note_event, &on_delete, NULL), ZOK);
    zookeeper_close(other);
    EVENTUALLY(on_delete == ZOO_DELETED_EVENT);
}

static void a_multi_is_all_or_nothing(zhandle_t *session) {
    char path[NAME_BYTES];
    struct Stat stat;
    zoo_op_t operations[3];
    zoo_op_result_t results[3];
    zoo_create_op_init(&operations[0], "/multi", "new", 3, &ZOO_OPEN_ACL_UNSAFE, ZOO_PERSISTENT,
                       path, sizeof path);
    zoo_check_op_init(&operations[1], "/multi", 0);
    zoo_set_op_init(&operations[2], "/multi", "paid", 4, 0, &stat);
    SAME(zoo_multi(session, 3, operations, results), ZOK);
    SAME(strcmp(path, "/multi"), 0);
    SAME(stat.version, 1);

    zoo_set_op_init(&operations[0], "/multi", "lost", 4, -1, &stat);
    zoo_delete_op_init(&operations[2], "/multi", -1);
    SAME(zoo_multi(session, 3, operations, results), ZBADVERSION);
    SAME(results[0].err, ZOK);
    SAME(results[1].err, ZBADVERSION);
    SAME(results[2].err, ZRUNTIMEINCONSISTENCY);
    expect_data(session, "/multi", "paid");
}

/* The writes and the reads take turns, so each version is answered twice. */
static void count_answer(int code, const struct Stat *stat, const void *answers) {
    SAME(code, ZOK);
    SAME(stat->version, atomic_fetch_add((atomic_int *)answers, 1) / 2 + 1);
}

static void pipelined_requests_take_effect_in_order(zhandle_t *session) {
    static atomic_int answers;
    SAME(create(session, "/pipeline", "", ZOO_PERSISTENT), ZOK);
    for (int version = 0; version < PIPELINED_WRITES; version++) {
        SAME(zoo_aset(session, "/pipeline", "x", 1, version, count_answer, &answers), ZOK);
        SAME(zoo_aexists(session, "/pipeline", 0, count_answer, &answers), ZOK);
    }
    EVENTUALLY(answers == 2 * PIPELINED_WRITES);
}

static void a_wrong_password_resumes_no_session(zhandle_t *session) {
    clientid_t id = *zoo_client_id(session);
    id.passwd[0] ^= 1;
    zhandle_t *other = start_session(hosts, NULL, &id);
    EVENTUALLY(zoo_state(other) == ZOO_EXPIRED_SESSION_STATE);
    zookeeper_close(other);
    EVENTUALLY(zoo_exists(session, "/", 0, NULL) == ZOK);
}

#define CHECK(function) {#function, function}

static const struct {
    const char *name;
    void (*run)(zhandle_t *);
} checks[] = {
    CHECK(nodes_keep_their_data_and_stat),
    CHECK(watches_report_each_kind_of_change),
    CHECK(a_multi_is_all_or_nothing),
    CHECK(pipelined_requests_take_effect_in_order),
    CHECK(a_wrong_password_resumes_no_session),
};

int main(int count, char **arguments) {
    signal(SIGPIPE, SIG_IGN);
    hosts = arguments[1];
    for (int asked = 2; asked < count; asked++) {
        for (size_t index = 0; index < sizeof checks / sizeof *checks; index++) {
            if (strcmp(checks[index].name, arguments[asked]) != 0) continue;
            zhandle_t *session = open_session(hosts, NULL);
            checks[index].run(session);
            zookeeper_close(session);
            printf("passed %s\n", checks[index].name);
        }
    }
    return 0;
}
