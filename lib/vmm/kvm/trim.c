#include "vmm/kvm/trim.h"

#include <malloc.h>
#include <sys/mman.h>

#include "vmm/kvm/prefetch.h"
#include "vmm/kvm/snapshot.h"

#define DELAY_MS 3000

static void drop_copies(void *context)
{
	struct machine *machine = context;
	struct bh_reader list = { machine->trim.pages.data, machine->trim.pages.size };

	prefetch_drop_unchanged(&machine->ram, machine->trim.original, &list);
}

/* Nothing may write to a page between its comparison and its removal. */
static void on_timer(struct bh_timer *timer)
{
	struct machine *machine = bh_container_of(timer, struct machine, trim.timer);

	if (!machine->ram.huge) { /* or it is busy, and would only copy them again */
		machine_park_vcpus(machine);
		virtio_fs_run_if_idle(machine->config->fs, drop_copies, machine);
		machine_unpark_vcpus(machine);
	}
	munmap(machine->trim.original, machine->ram.size);
	bh_buf_free(&machine->trim.pages);
	malloc_trim(0);
}

void trim_soon(struct machine *machine)
{
	machine->trim.timer.expired = on_timer;
	bh_timer_start(machine->config->loop, &machine->trim.timer, DELAY_MS);
}
