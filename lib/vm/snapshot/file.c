#include "vm/snapshot/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/message.h"
#include "protocol/vm_control.h"

#define MAGIC "bulkhead machine"
#define MAGIC_BYTES (sizeof(MAGIC) - 1)
#define FORMAT_VERSION 1

#define PLAIN "abcdefghijklmnopqrstuvwxyz0123456789-."
#define MEMORY_BYTES_MAX (UINT64_C(1) << 46)
#define VCPUS_MAX 1024

void machine_file_encode(const Snapshot__Machine *machine, struct bh_buf *out)
{
	bh_auto(bh_buf_free) struct bh_buf body = { 0 };
	uint64_t numbers[2];

	bh_message_pack(machine, &body);
	numbers[0] = htole64(FORMAT_VERSION);
	numbers[1] = htole64(bh_checksum(body.data, body.size));
	bh_buf_append(out, MAGIC, MAGIC_BYTES);
	bh_buf_append(out, numbers, sizeof(numbers));
	bh_buf_append(out, body.data, body.size);
}

static bool is_plain(const char *name, size_t size_max)
{
	size_t length = strspn(name, PLAIN);

	return length > 0 && length < size_max && !name[length] && name[0] != '.' && name[0] != '-';
}

bool machine_file_is_board(const char *name)
{
	return is_plain(name, CONTROL_BOARD_SIZE);
}

static bool is_sound(const Snapshot__Machine *machine)
{
	for (size_t i = 0; i < machine->n_layers; i++)
		if (!is_plain(machine->layers[i]->file, NAME_MAX) ||
		    machine->layers[i]->bytes % VM_PAGE_BYTES)
			return false;
	return machine->n_layers <= VM_LAYERS_MAX && machine->vcpus > 0 &&
	       machine->vcpus <= machine->vcpus_max && machine->vcpus_max <= VCPUS_MAX &&
	       machine->memory_bytes > 0 && machine->memory_bytes % VM_MEMORY_STEP_BYTES == 0 &&
	       machine->memory_bytes <= machine->memory_max_bytes &&
	       machine->memory_max_bytes <= MEMORY_BYTES_MAX &&
	       is_plain(machine->engine, NAME_MAX) &&
	       (!machine->working_set || is_plain(machine->working_set, NAME_MAX)) &&
	       (!machine->board || machine_file_is_board(machine->board));
}

int machine_file_decode(const struct bh_buf *bytes, Snapshot__Machine **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Snapshot__Machine *machine = NULL;
	struct bh_reader in = { bytes->data, bytes->size };
	const char *magic = bh_read_view(&in, MAGIC_BYTES);
	uint64_t version = bh_read_le64(&in), checksum = bh_read_le64(&in);

	if (in.overrun || memcmp(magic, MAGIC, MAGIC_BYTES) != 0 || version == 0)
		return bh_refuse(err, EBADMSG, "its machine file is damaged");
	if (version > FORMAT_VERSION)
		return bh_refuse(err, ENOTSUP,
				 "it is in format %" PRIu64 ", and this release reads up to %d",
				 version, FORMAT_VERSION);
	if (checksum == bh_checksum(in.next, in.left))
		machine = snapshot__machine__unpack(NULL, in.left, in.next);
	if (!machine || !is_sound(machine))
		return bh_refuse(err, EBADMSG, "its machine file is damaged");
	*out = bh_take(&machine);
	return 0;
}

int snapshot_create_file(int dir_fd, const char *prefix, char **name, struct bh_err *err)
{
	bh_auto(bh_freep) char *chosen = NULL;
	uint64_t random[2];
	int fd;

	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		return bh_fail(err, errno, "choose a file's name");
	chosen = bh_format("%s-%016" PRIx64 "%016" PRIx64, prefix, random[0], random[1]);
	fd = openat(dir_fd, chosen, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return bh_fail(err, errno, "create %s", chosen);
	*name = bh_take(&chosen);
	return fd;
}
