// A get whose completion the stand-in for libibverbs holds back past its deadline.
#include <dlfcn.h>

#include "../check.h"

const char *transport = "verbs";

// The start of the stand-in's variable.
struct stand_in {
    long counts[7], is_holding;
};

static void an_overdue_get_keeps_its_block_and_its_ticket_until_it_is_done(void) {
    struct pair pair = open_pair();
    struct stand_in *nic = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "stand_in");
    EXPECT(nic != NULL);
    rdmem_request get = whole_block(&pair, RDMEM_GET);
    complete(&pair, &get);

    uint64_t ticket;
    nic->is_holding = 1;
    fill(pair.inbox, BLOCK, 1);
    get.tag = 28;
    get.deadline_ns = 200 * MILLISECOND;
    OK(rdmem_submit(pair.near, &get, &ticket));
    rdmem_event event = next_event(&pair, pair.near, RDMEM_EVENT_OVERDUE);
    EXPECT(event.ticket == ticket && event.tag == 28 && !event.block);
    EXPECT(query(pair.near, RDMEM_PENDING) == 1);
    FAILS(RDMEM_IN_USE, "is in a request", rdmem_pool_free(pair.pool, pair.block));
    OK(rdmem_cancel(pair.near, ticket));
    FAILS(RDMEM_TIMED_OUT, "2 ms", rdmem_wait(pair.near, 2 * MILLISECOND, &event));

    nic->is_holding = 0;
    event = next_event(&pair, pair.near, RDMEM_EVENT_DONE);
    EXPECT(event.ticket == ticket && event.block == pair.block);
    EXPECT(event.bytes == BLOCK && is_filled(pair.block, BLOCK, 1));
    fill(pair.block, BLOCK, 2);
    complete(&pair, &(rdmem_request){.size = sizeof get, .op = RDMEM_FLUSH, .target = pair.to_far});
    EXPECT(is_filled(pair.block, BLOCK, 2));
    FAILS(RDMEM_WRONG_OWNER, "no request", rdmem_cancel(pair.near, ticket));
    close_pair(&pair);
}

int main(void) {
    RUN(an_overdue_get_keeps_its_block_and_its_ticket_until_it_is_done);
    puts("all tests have passed");
    return 0;
}
