/* The hand-written loop that rdmem's small puts are counted against: loop DEVICE PUTS.
 * It builds one request, signals every 64th, and polls only when the send queue is full. */
#include "plain.h"

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    open_device(argv[1]);
    static uint64_t window[512];
    struct ibv_mr *mr = register_memory(window, sizeof window);
    struct ibv_qp *qp = make_pair(IBV_QPT_RC);
    connect_pair(qp, (union ibv_gid){0}, qp->qp_num, 0);

    uint64_t word, done = 0, puts = strtoull(argv[2], NULL, 10);
    struct ibv_sge sge = {.addr = (uintptr_t)&word, .length = sizeof word};
    struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma.rkey = mr->rkey}, *bad;
    for (uint64_t sent = 1; sent <= puts; sent++) {
        while (sent - done > DEPTH) {
            struct ibv_wc wc[4];
            int count = ibv_poll_cq(cq, 4, wc);
            CHECK(count >= 0);
            for (int i = 0; i < count; i++) {
                CHECK(wc[i].status == IBV_WC_SUCCESS);
                done = wc[i].wr_id;
            }
        }
        wr.wr_id = word = sent;
        wr.wr.rdma.remote_addr = (uintptr_t)&window[sent % 512];
        wr.send_flags = IBV_SEND_INLINE | (sent % 64 == 0 ? IBV_SEND_SIGNALED : 0);
        CHECK(ibv_post_send(qp, &wr, &bad) == 0);
    }
    return 0;
}
