/* The set-up that a program of plain libibverbs needs: a device, and a reliable connection. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(ok) ((ok) ? (void)0 : (fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #ok), exit(1)))

enum { PORT = 1, GID_INDEX = 1, DEPTH = 256 };
enum { ALL = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

static struct ibv_pd *pd;
static struct ibv_cq *cq;

static void open_device(const char *name)
{
    struct ibv_device **device = ibv_get_device_list(NULL);
    while (device && *device && strcmp(ibv_get_device_name(*device), name) != 0)
        device++;
    CHECK(device && *device);
    struct ibv_context *context = ibv_open_device(*device);
    CHECK(context && (pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0)));
}

static struct ibv_mr *register_memory(void *start, size_t bytes)
{
    struct ibv_mr *mr = ibv_reg_mr_iova2(pd, start, bytes, (uintptr_t)start, ALL);
    CHECK(mr);
    return mr;
}

static struct ibv_qp *make_pair(enum ibv_qp_type type)
{
    struct ibv_qp_init_attr wish = {.send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1, 64}, .qp_type = type};
    struct ibv_qp *qp = ibv_create_qp(pd, &wish);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = ALL};
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    CHECK(qp && ibv_modify_qp(qp, &attr, mask) == 0);
    return qp;
}

static struct ibv_ah_attr path_to(union ibv_gid gid)
{
    return (struct ibv_ah_attr){.grh = {.dgid = gid, .sgid_index = GID_INDEX, .hop_limit = 64}, .is_global = 1, .port_num = PORT};
}

/* Our own first packet is 0. */
static void connect_pair(struct ibv_qp *qp, union ibv_gid gid, uint32_t number, uint32_t first_packet)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR, .ah_attr = path_to(gid), .path_mtu = IBV_MTU_512,
                               .dest_qp_num = number, .rq_psn = first_packet, .max_dest_rd_atomic = 1,
                               .max_rd_atomic = 1, .min_rnr_timer = 12, .timeout = 18, .retry_cnt = 6};
    CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
    attr.qp_state = IBV_QPS_RTS;
    CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
                                       IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY) == 0);
}
