/* A peer that knows only libibverbs and docs/formats.md: peer DEVICE, on a little-endian machine.
 *
 * It swaps addresses and tokens on its standard input, a socket, each after its 8-byte length.
 * Once notified, it puts its window in reverse into rdmem's, gets that back, and notifies rdmem
 * of the value plus one. It ends when rdmem says goodbye. */
#include <unistd.h>

#include "plain.h"

enum { BYTES = 5000, RECEIVES = 132, SENT = 1000, VERBS = 2, NOTIFY = 1, GOODBYE = 4 };

#define PACKED struct __attribute__((packed))
typedef PACKED { char magic[4]; uint8_t version, rights; uint16_t length; uint64_t queue; } Header;
typedef PACKED { uint32_t number, first_packet; uint16_t lid, mtu; uint8_t reads, flags, gid[16]; } End;
typedef PACKED { uint8_t rails, atomics; uint64_t control; uint32_t control_key, greeter, greeter_key; End end; } Address;
typedef PACKED { uint64_t address; uint32_t key; } Token;

static struct {
    uint64_t control, greeting[6];
    uint32_t received[RECEIVES][2];
    char window[BYTES], reversed[BYTES], fetched[BYTES];
} memory;
static struct ibv_mr *mr;

static uint32_t crc32(const uint8_t *bytes, size_t length)
{
    uint32_t crc = ~0u;
    for (size_t bit = 0; bit < 8 * length; bit++)
        crc = crc >> 1 ^ ((crc ^ bytes[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
    return ~crc;
}

/* Sends an envelope with our one section, and replaces that by the one in the envelope that comes. */
static void swap(const char *magic, uint8_t rights, void *section, uint16_t size)
{
    uint8_t bytes[512];
    size_t at = rights ? 32 : 16;
    uint64_t length = at + 4 + size + 4;
    Header header = {.version = 1, .rights = rights, .length = length, .queue = 77};
    memcpy(header.magic, magic, 4);
    memcpy(bytes, &header, 16);
    memcpy(bytes + 16, (uint64_t[]){1, BYTES}, 16);
    memcpy(bytes + at, (uint16_t[]){VERBS, size}, 4);
    memcpy(bytes + at + 4, section, size);
    memcpy(bytes + length - 4, &(uint32_t){crc32(bytes, length - 4)}, 4);
    FILE *socket = fdopen(dup(0), "r");
    setbuf(socket, NULL);
    CHECK(write(0, &length, 8) == 8 && write(0, bytes, length) == (ssize_t)length);
    CHECK(fread(&length, 8, 1, socket) == 1 && length <= 512 && fread(bytes, length, 1, socket) == 1);
    CHECK(memcmp(bytes, magic, 4) == 0 && memcmp(bytes + length - 4, &(uint32_t){crc32(bytes, length - 4)}, 4) == 0);
    for (uint16_t head[2];; at += 4 + head[1]) {
        CHECK(at + 4 + size <= length);
        memcpy(head, bytes + at, 4);
        if (head[0] == VERBS)
            break;
    }
    memcpy(section, bytes + at + 4, size);
}

static void receive(struct ibv_qp *qp, uint64_t id, void *into, uint32_t bytes)
{
    struct ibv_sge sge = {(uintptr_t)into, bytes, mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad;
    CHECK(ibv_post_recv(qp, &wr, &bad) == 0);
}

static void post(struct ibv_qp *qp, struct ibv_send_wr wr, void *local, uint32_t bytes)
{
    struct ibv_sge sge = {(uintptr_t)local, bytes, mr->lkey};
    struct ibv_send_wr *bad;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    CHECK(ibv_post_send(qp, &wr, &bad) == 0);
}

static uint64_t next_id(void)
{
    struct ibv_wc wc;
    while (ibv_poll_cq(cq, 1, &wc) == 0)
        usleep(1000);
    CHECK(wc.status == IBV_WC_SUCCESS);
    return wc.wr_id;
}

/* Too few messages come here to need new receives, or credit. */
static uint32_t await_message(uint32_t kind)
{
    for (;;) {
        uint64_t id = next_id();
        if (id < RECEIVES && memory.received[id][0] == kind)
            return memory.received[id][1];
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    open_device(argv[1]);
    mr = register_memory(&memory, sizeof memory);
    struct ibv_qp *qp = make_pair(IBV_QPT_RC), *greeter = make_pair(IBV_QPT_UD);
    CHECK(ibv_modify_qp(greeter, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE) == 0);
    CHECK(ibv_modify_qp(greeter, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN) == 0);
    receive(greeter, SENT + 1, memory.greeting, sizeof memory.greeting);
    for (int id = 0; id < RECEIVES; id++)
        receive(qp, id, memory.received[id], 8);

    union ibv_gid gid;
    CHECK(ibv_query_gid(pd->context, PORT, GID_INDEX, &gid) == 0);
    Address address = {1, 0, (uintptr_t)&memory.control, mr->rkey, greeter->qp_num, 0, {qp->qp_num, 0, 0, 512, 1, 3, {0}}};
    memcpy(address.end.gid, gid.raw, 16);
    swap("RDMA", 0, &address, sizeof address);
    CHECK(address.rails == 1 && address.end.mtu >= 512);
    memcpy(gid.raw, address.end.gid, 16);
    connect_pair(qp, gid, address.end.number, address.end.first_packet);
    struct ibv_ah_attr path = path_to(gid);
    struct ibv_ah *way = ibv_create_ah(pd, &path);
    CHECK(way);
    post(greeter, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr.ud = {way, address.greeter, address.greeter_key}}, &memory.control, 8);

    Token token = {(uintptr_t)memory.window, mr->rkey};
    swap("RDMT", 3, &token, sizeof token);
    uint32_t message[2] = {NOTIFY, await_message(NOTIFY) + 1};
    for (int i = 0; i < BYTES; i++)
        memory.reversed[i] = memory.window[BYTES - 1 - i];
    struct ibv_send_wr wr = {.wr_id = SENT, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {token.address, token.key}};
    post(qp, wr, memory.reversed, BYTES);
    wr.opcode = IBV_WR_RDMA_READ;
    wr.send_flags = IBV_SEND_SIGNALED;
    post(qp, wr, memory.fetched, BYTES);
    while (next_id() != SENT) {}
    CHECK(memcmp(memory.fetched, memory.reversed, BYTES) == 0);
    post(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE}, message, 8);
    await_message(GOODBYE);
    return 0;
}
