#include "agent/net/bpf.h"

#include <assert.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent/agent.h"

static int bpf(enum bpf_cmd command, union bpf_attr *attributes)
{
	return (int)syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

void net_program_append(struct net_program *program, const struct bpf_insn *code, size_t size)
{
	assert(program->count * sizeof(*code) + size <= sizeof(program->code));
	memcpy(program->code + program->count, code, size);
	program->count += size / sizeof(*code);
}

void net_label(struct net_program *program, int16_t label)
{
	for (size_t i = 0; i < program->count; i++)
		if (BPF_CLASS(program->code[i].code) == BPF_JMP && program->code[i].off == label)
			program->code[i].off = (int16_t)(program->count - i - 1);
}

int net_program_attach(const struct net_program *program, enum bpf_prog_type type,
		       uint32_t attach_type, uint32_t target, struct bh_err *err)
{
	bh_auto(bh_closep) int program_fd = -1;
	union bpf_attr attributes;

	memset(&attributes, 0, sizeof(attributes));
	attributes.prog_type = type;
	if (type == BPF_PROG_TYPE_CGROUP_SOCK)
		attributes.expected_attach_type = attach_type;
	attributes.insns = (uintptr_t)program->code;
	attributes.insn_cnt = program->count;
	attributes.license = (uintptr_t) "";
	program_fd = bpf(BPF_PROG_LOAD, &attributes);
	if (program_fd < 0)
		return bh_fail(err, errno, "load a BPF program");
	memset(&attributes, 0, sizeof(attributes));
	attributes.link_create.prog_fd = program_fd;
	attributes.link_create.target_fd = target;
	attributes.link_create.attach_type = attach_type;
	if (bpf(BPF_LINK_CREATE, &attributes) < 0)
		return bh_fail(err, errno, "attach a BPF program");
	return 0;
}

static void on_records(struct bh_watch *watch, uint32_t events)
{
	struct net_ring *ring = bh_container_of(watch, struct net_ring, watch);

	for (unsigned long next = *ring->consumed, end = *ring->produced; next < end;) {
		const uint8_t *record = ring->data + next % ring->size;
		uint32_t header = *(const _Atomic uint32_t *)record;
		uint32_t size = header & ~BPF_RINGBUF_DISCARD_BIT;

		if (header & BPF_RINGBUF_BUSY_BIT)
			break;
		if (header == size)
			ring->record(record + BPF_RINGBUF_HDR_SZ, size);
		next += bh_round_up(BPF_RINGBUF_HDR_SZ + size, BPF_RINGBUF_HDR_SZ);
		*ring->consumed = next;
	}
}

int net_ring_open(struct net_ring *ring, size_t size, struct bh_err *err)
{
	long page = sysconf(_SC_PAGESIZE);
	union bpf_attr attributes;
	int fd;

	memset(&attributes, 0, sizeof(attributes));
	attributes.map_type = BPF_MAP_TYPE_RINGBUF;
	attributes.max_entries = size;
	fd = bpf(BPF_MAP_CREATE, &attributes);
	if (fd < 0)
		return bh_fail(err, errno, "create a BPF ring buffer");
	ring->watch = (struct bh_watch){ fd, on_records };
	ring->size = size;
	ring->consumed = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	/* The kernel maps the data twice in a row, so that no record wraps. */
	ring->produced = mmap(NULL, page + 2 * size, PROT_READ, MAP_SHARED, fd, page);
	if (ring->consumed == MAP_FAILED || ring->produced == MAP_FAILED)
		return bh_fail(err, errno, "map a BPF ring buffer");
	ring->data = (const uint8_t *)ring->produced + page;
	return bh_loop_add(agent_loop, &ring->watch, EPOLLIN, err);
}
