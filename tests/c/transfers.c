// Requests to peers, and their events, over any transport.
#include "check.h"

static void flush(const struct pair *pair) {
    complete(pair, &(rdmem_request){.size = sizeof(rdmem_request), .op = RDMEM_FLUSH, .target = pair->to_far});
}

static void a_put_notifies_and_a_get_brings_the_bytes_back(void) {
    struct pair pair = open_pair();
    EXPECT(is_described_as(pair.net, transport) && is_described_as(pair.to_far, transport));
    EXPECT(query(pair.remote, RDMEM_LENGTH) == BLOCK && query(pair.window, RDMEM_LENGTH) == BLOCK);
    rdmem_request request = whole_block(&pair, RDMEM_PUT);
    request.offset = 10, request.bytes = 1000, request.target_offset = 3000, request.tag = UINT64_MAX;
    request.flags = RDMEM_THEN_NOTIFY, request.value = UINT32_MAX;
    fill(pair.block + 10, 1000, 1);
    rdmem_event event = complete(&pair, &request);
    EXPECT(event.bytes == 1000 && event.block == pair.block && event.peer == NULL);
    event = next_event(&pair, pair.far, RDMEM_EVENT_NOTIFIED);
    EXPECT(event.peer == pair.to_near && event.tag == NEAR_TAG && event.value == UINT32_MAX);
    EXPECT(is_filled(pair.inbox + 3000, 1000, 1) && pair.inbox[2999] == 0 && pair.inbox[4000] == 0);

    request.op = RDMEM_GET, request.flags = 0, request.offset = 2000;
    OK(rdmem_run(pair.near, &request, &event));
    EXPECT(event.kind == RDMEM_EVENT_DONE && event.tag == UINT64_MAX && is_filled(pair.block + 2000, 1000, 1));

    OK(rdmem_put_small(pair.remote, 5, "small", 6));
    request = (rdmem_request){.size = sizeof request, .op = RDMEM_NOTIFY, .target = pair.to_far, .value = 9};
    complete(&pair, &request);
    EXPECT(next_event(&pair, pair.far, RDMEM_EVENT_NOTIFIED).value == 9 && strcmp(pair.inbox + 5, "small") == 0);
    close_pair(&pair);
}

static void heap_blocks_windows_and_the_users_own_memory_can_be_sent(void) {
    struct pair pair = open_pair();
    rdmem_cache_options options = {.size = sizeof options, .net = pair.net};
    rdmem_cache cache;
    rdmem_reader reader;
    rdmem_window window;
    void *large;
    char *own = malloc(BLOCK);
    OK(rdmem_cache_create(&options, &cache));
    OK(rdmem_reader_create(cache, &reader));
    OK(rdmem_heap_alloc(pair.heap, MIB, 8, 0, &large));
    OK(rdmem_window_create(pair.near, pair.pool, pair.block, BLOCK, RDMEM_READ, &window));
    struct {
        rdmem_handle owner;
        void *block;
        size_t offset;
        char *bytes;
    } sides[] = {{pair.heap, large, MIB - BLOCK, (char *)large + MIB - BLOCK}, {reader, own, 0, own},
                 {window, NULL, 0, pair.block}};
    for (unsigned kind = 0; kind < LENGTH(sides); kind++) {
        rdmem_request request = whole_block(&pair, RDMEM_PUT);
        request.owner = sides[kind].owner, request.block = sides[kind].block, request.offset = sides[kind].offset;
        fill(sides[kind].bytes, BLOCK, kind);
        EXPECT(complete(&pair, &request).block == request.block);
        flush(&pair);
        EXPECT(is_filled(pair.inbox, BLOCK, kind));
        fill(pair.inbox, BLOCK, kind + 100);
        request.op = RDMEM_GET;
        EXPECT(complete(&pair, &request).bytes == BLOCK && is_filled(sides[kind].bytes, BLOCK, kind + 100));
    }
    OK(rdmem_cache_invalidate(cache, own, BLOCK));
    free(own);
    OK(rdmem_heap_free(pair.heap, large));
    OK(rdmem_destroy(window));
    OK(rdmem_destroy(reader));
    OK(rdmem_destroy(cache));
    close_pair(&pair);
}

static void atomics_give_the_old_value(void) {
    struct pair pair = open_pair();
    EXPECT(query(pair.to_far, RDMEM_HAS_ATOMICS) == 1);
    uint64_t *word = (uint64_t *)(void *)(pair.inbox + 16);
    *word = 40;
    rdmem_request request = {.size = sizeof request, .op = RDMEM_FETCH_ADD, .target = pair.remote,
                             .target_offset = 16, .value = 2};
    EXPECT(complete(&pair, &request).value == 40);
    request.op = RDMEM_COMPARE_SWAP, request.expected = 41, request.value = UINT64_MAX;
    EXPECT(complete(&pair, &request).value == 42 && *word == 42);
    request.expected = 42;
    EXPECT(complete(&pair, &request).value == 42 && *word == UINT64_MAX);
    request.target_offset = 17;
    FAILS(RDMEM_INVALID_INPUT, "misaligned", rdmem_submit(pair.near, &request, NULL));
    close_pair(&pair);
}

static void a_batch_scatters_and_can_be_used_again(void) {
    struct pair pair = open_pair();
    rdmem_batch batch;
    size_t first, second;
    void *other;
    OK(rdmem_heap_alloc(pair.heap, 500, 8, 0, &other));
    OK(rdmem_batch_create(pair.near, 2, 2, &batch));
    OK(rdmem_batch_add(batch, pair.pool, pair.block, BLOCK, 0, &first));
    OK(rdmem_batch_add(batch, pair.heap, other, 500, 0, &second));
    FAILS(RDMEM_OUT_OF_BOUNDS, "no number 2", rdmem_batch_push(batch, 2, 0, 1, 0));
    FAILS(RDMEM_OUT_OF_BOUNDS, "500", rdmem_batch_push(batch, second, 1, 500, 0));
    OK(rdmem_batch_push(batch, first, 100, 200, 2000));
    OK(rdmem_batch_push(batch, second, 0, 500, 0));
    FAILS(RDMEM_EXHAUSTED, "2", rdmem_batch_push(batch, first, 0, 1, 3000));
    fill(pair.block + 100, 200, 1);
    fill(other, 500, 2);
    rdmem_request request = {.size = sizeof request, .op = RDMEM_PUT, .owner = batch, .target = pair.remote,
                             .target_offset = 50};
    EXPECT(complete(&pair, &request).bytes == 700);
    flush(&pair);
    EXPECT(is_filled(pair.inbox + 2050, 200, 1) && is_filled(pair.inbox + 50, 500, 2));

    request.target_offset = BLOCK;
    FAILS(RDMEM_OUT_OF_BOUNDS, "4096", rdmem_submit(pair.near, &request, NULL));
    OK(rdmem_batch_clear(batch));
    OK(rdmem_batch_push(batch, first, 3000, 500, 50));
    request.op = RDMEM_GET, request.target_offset = 0;
    EXPECT(complete(&pair, &request).bytes == 500 && is_filled(pair.block + 3000, 500, 2));
    OK(rdmem_destroy(batch));
    OK(rdmem_heap_free(pair.heap, other));
    close_pair(&pair);
}

static void a_ring_keeps_order_and_fills_up(void) {
    enum { SLOT = 1024, SLOTS = 2, BYTES = (2 * SLOTS + 1) * SLOT };
    struct pair pair = open_pair();
    rdmem_queue queues[] = {pair.near, pair.far};
    rdmem_peer peers[] = {pair.to_far, pair.to_near};
    rdmem_ring rings[2];
    rdmem_token tokens[2];
    void *blocks[2];
    for (int side = 0; side < 2; side++) {
        OK(rdmem_heap_alloc(pair.heap, BYTES, SLOT, 0, &blocks[side]));
        OK(rdmem_ring_create(queues[side], pair.heap, blocks[side], BYTES, SLOT, &rings[side]));
        OK(rdmem_get_token(rings[side], &tokens[side]));
    }
    for (int side = 0; side < 2; side++) OK(rdmem_ring_connect(rings[side], peers[side], &tokens[1 - side]));
    EXPECT(query(rings[0], RDMEM_LENGTH) == SLOT - 8);
    char message[SLOT];
    size_t bytes;
    FAILS(RDMEM_TIMED_OUT, "no message", rdmem_ring_recv(rings[1], message, SLOT, 0, &bytes));
    FAILS(RDMEM_INVALID_INPUT, "1016", rdmem_ring_send(rings[0], pair.block, SLOT, 0));
    for (unsigned number = 0; number < SLOTS; number++) {
        fill(message, 500 + number, number);
        OK(rdmem_ring_send(rings[0], message, 500 + number, 0));
    }
    FAILS(RDMEM_FULL, "ring", rdmem_ring_send(rings[0], message, 1, 0));
    EXPECT(next_event(&pair, pair.far, RDMEM_EVENT_RING).peer == pair.to_near);
    flush(&pair);
    FAILS(RDMEM_OUT_OF_BOUNDS, "500", rdmem_ring_recv(rings[1], message, 499, PATIENCE, &bytes));
    for (unsigned number = 0; number < SLOTS; number++) {
        OK(rdmem_ring_recv(rings[1], message, SLOT, PATIENCE, &bytes));
        EXPECT(bytes == 500 + number && is_filled(message, bytes, number));
    }
    OK(rdmem_ring_send(rings[0], NULL, 0, PATIENCE));
    OK(rdmem_ring_recv(rings[1], NULL, 0, PATIENCE, &bytes));
    EXPECT(bytes == 0);
    for (int side = 0; side < 2; side++) {
        OK(rdmem_destroy(rings[side]));
        OK(rdmem_heap_free(pair.heap, blocks[side]));
    }
    close_pair(&pair);
}

static void rights_and_revokes_keep_a_peer_out(void) {
    struct pair pair = open_pair();
    rdmem_window window;
    void *block = take(pair.pool);
    OK(rdmem_window_create(pair.far, pair.pool, block, BLOCK, RDMEM_READ, &window));
    rdmem_request request = whole_block(&pair, RDMEM_PUT);
    request.target = import_window(pair.to_far, window);
    EXPECT(query(window, RDMEM_RIGHTS) == RDMEM_READ && query(request.target, RDMEM_RIGHTS) == RDMEM_READ);
    FAILS(RDMEM_DENIED, "WRITE", rdmem_submit(pair.near, &request, NULL));
    request.op = RDMEM_GET;
    complete(&pair, &request);

    rdmem_request revoke = {.size = sizeof revoke, .op = RDMEM_REVOKE, .owner = window, .tag = 3};
    FAILS(RDMEM_INVALID_INPUT, "only to `rdmem_submit`", rdmem_run(pair.far, &revoke, NULL));
    OK(rdmem_submit(pair.far, &revoke, NULL));
    FAILS(RDMEM_WRONG_OWNER, "has been destroyed", rdmem_destroy(window));
    FAILS(RDMEM_IN_USE, "is in a request", rdmem_pool_free(pair.pool, block));
    rdmem_event event = next_event(&pair, pair.far, RDMEM_EVENT_DONE);
    EXPECT(event.status == RDMEM_OK && event.tag == 3 && event.block == block);
    OK(rdmem_pool_free(pair.pool, block));
    FAILS(RDMEM_REVOKED, "revoked", rdmem_run(pair.near, &request, &event));
    EXPECT(event.status == RDMEM_REVOKED && event.block == pair.block);
    OK(rdmem_destroy(request.target));
    close_pair(&pair);
}

// The peer never connects, so the requests cannot start.
static void a_stuck_request_ends_by_cancel_deadline_or_disconnect(void) {
    struct pair pair = open_pair();
    rdmem_address ours, theirs;
    rdmem_peer peer, silent;
    OK(rdmem_peer_create(pair.near, 0, &ours, &peer));
    OK(rdmem_peer_create(pair.far, 0, &theirs, &silent));
    OK(rdmem_peer_connect(peer, &theirs, transport));
    rdmem_request notify = {.size = sizeof notify, .op = RDMEM_NOTIFY, .target = peer, .tag = 5};
    rdmem_event event = {.size = sizeof event};
    uint64_t ticket;
    OK(rdmem_submit(pair.near, &notify, &ticket));
    FAILS(RDMEM_TIMED_OUT, "2 ms", rdmem_wait(pair.near, 2 * MILLISECOND, &event));
    OK(rdmem_cancel(pair.near, ticket));
    FAILS(RDMEM_CANCELLED, "cancelled", next_event(&pair, pair.near, RDMEM_EVENT_DONE).status);
    notify.deadline_ns = MILLISECOND;
    FAILS(RDMEM_DEADLINE_PASSED, "deadline", rdmem_run(pair.near, &notify, NULL));
    notify.deadline_ns = 0;
    OK(rdmem_submit(pair.near, &notify, NULL));
    OK(rdmem_destroy(peer));
    event = next_event(&pair, pair.near, RDMEM_EVENT_DONE);
    EXPECT(event.status != RDMEM_OK && event.tag == 5);
    OK(rdmem_destroy(silent));
    close_pair(&pair);
}

static void a_get_that_missed_its_deadline_writes_nothing_when_its_peer_comes_late(void) {
    struct pair pair = open_pair();
    rdmem_address ours, theirs;
    rdmem_peer peer, late;
    OK(rdmem_peer_create(pair.near, 0, &ours, &peer));
    OK(rdmem_peer_create(pair.far, 0, &theirs, &late));
    OK(rdmem_peer_connect(peer, &theirs, transport));
    rdmem_request get = whole_block(&pair, RDMEM_GET);
    get.target = import_window(peer, pair.window);
    get.deadline_ns = MILLISECOND;
    fill(pair.inbox, BLOCK, 1);
    OK(rdmem_submit(pair.near, &get, NULL));
    rdmem_event event = next_event(&pair, pair.near, RDMEM_EVENT_DONE);
    EXPECT(event.status == RDMEM_DEADLINE_PASSED && event.block == pair.block && event.bytes == 0);

    fill(pair.block, BLOCK, 2);
    OK(rdmem_peer_connect(late, &ours, transport));
    complete(&pair, &(rdmem_request){.size = sizeof get, .op = RDMEM_FLUSH, .target = peer});
    EXPECT(is_filled(pair.block, BLOCK, 2));
    get.deadline_ns = 0;
    complete(&pair, &get);
    EXPECT(is_filled(pair.block, BLOCK, 1));
    OK(rdmem_destroy(get.target));
    OK(rdmem_destroy(peer));
    OK(rdmem_destroy(late));
    close_pair(&pair);
}

static void a_full_queue_refuses_and_destroying_a_window_loses_no_event(void) {
    struct pair pair = open_pair();
    rdmem_window window;
    OK(rdmem_window_create(pair.near, pair.pool, pair.block, BLOCK, RDMEM_READ, &window));
    rdmem_request flush = {.size = sizeof flush, .op = RDMEM_FLUSH, .target = pair.to_far};
    for (flush.tag = 0; flush.tag < DEPTH; flush.tag++) OK(rdmem_submit(pair.near, &flush, NULL));
    FAILS(RDMEM_FULL, "depth", rdmem_submit(pair.near, &flush, NULL));
    FAILS(RDMEM_FULL, "a revoke needs one", rdmem_destroy(window));
    EXPECT(next_event(&pair, pair.near, RDMEM_EVENT_DONE).tag == 0);
    OK(rdmem_destroy(window));
    EXPECT(query(pair.near, RDMEM_PENDING) == DEPTH - 1);
    for (uint64_t tag = 1; tag < DEPTH; tag++) EXPECT(next_event(&pair, pair.near, RDMEM_EVENT_DONE).tag == tag);
    close_pair(&pair);
}

// Destroying the window takes the notification out of the queue proper, and keeps it for later.
static void no_event_names_a_destroyed_peer(void) {
    struct pair pair = open_pair();
    complete(&pair, &(rdmem_request){.size = sizeof(rdmem_request), .op = RDMEM_NOTIFY, .target = pair.to_far});
    rdmem_event event = {.size = sizeof event};
    bool may_sleep;
    OK(rdmem_arm(pair.far, &may_sleep));
    OK(rdmem_destroy(pair.window));
    OK(rdmem_destroy(pair.to_near));
    pair.window = NULL, pair.to_near = NULL;
    OK(rdmem_poll(pair.far, &event));
    EXPECT(event.kind == RDMEM_EVENT_NONE);
    close_pair(&pair);
}

static void the_users_own_loop_can_sleep_on_the_wait_handle(void) {
    struct pair pair = open_pair();
    flush(&pair);
    struct {
        rdmem_event known;
        uint64_t later_field;
    } event = {{.size = sizeof event}, 1};
    uint64_t handle = query(pair.far, RDMEM_WAIT_HANDLE);
    bool may_sleep = false;
    for (int tries = 0; !may_sleep || becomes_ready(handle, 0); tries++) {
        OK(rdmem_poll(pair.far, &event.known));
        EXPECT(tries < 1000 && event.known.kind == RDMEM_EVENT_NONE && event.later_field == 0);
        OK(rdmem_arm(pair.far, &may_sleep));
    }
    rdmem_request notify = {.size = sizeof notify, .op = RDMEM_NOTIFY, .target = pair.to_far, .value = 4};
    OK(rdmem_run(pair.near, &notify, NULL));
    EXPECT(becomes_ready(handle, (int)(PATIENCE / MILLISECOND)));
    OK(rdmem_wait(pair.far, RDMEM_FOREVER, &event.known));
    EXPECT(event.known.kind == RDMEM_EVENT_NOTIFIED && event.known.value == 4 && event.known.size == sizeof event);
    close_pair(&pair);
}

void test_transfers(void) {
    RUN(a_put_notifies_and_a_get_brings_the_bytes_back);
    RUN(heap_blocks_windows_and_the_users_own_memory_can_be_sent);
    RUN(atomics_give_the_old_value);
    RUN(a_batch_scatters_and_can_be_used_again);
    RUN(a_ring_keeps_order_and_fills_up);
    RUN(rights_and_revokes_keep_a_peer_out);
    RUN(a_stuck_request_ends_by_cancel_deadline_or_disconnect);
    RUN(a_get_that_missed_its_deadline_writes_nothing_when_its_peer_comes_late);
    RUN(a_full_queue_refuses_and_destroying_a_window_loses_no_event);
    RUN(no_event_names_a_destroyed_peer);
    RUN(the_users_own_loop_can_sleep_on_the_wait_handle);
}
