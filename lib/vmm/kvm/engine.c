/* The kvm engine: our own machine on the KVM API, with virtio-mmio devices and little else. */
#include <inttypes.h>
#include <malloc.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "virtio/balloon.h"
#include "virtio/mem.h"
#include "vmm/cmdline.h"
#include "vmm/deferred_close.h"
#include "vmm/kvm/arch.h"
#include "vmm/kvm/prefetch.h"
#include "vmm/kvm/slots.h"
#include "vmm/kvm/snapshot.h"
#include "vmm/kvm/template.h"

#define PAGE_LISTS_SIZE_MAX BH_MIB

/*
 * Prefetches the pages that a start needs. On a vCPU's thread that does not delay the supervisor.
 */
static void vcpu_begin(struct vcpu *vcpu)
{
	struct machine *machine = vcpu->context;
	struct bh_reader lists;

	if (vcpu->index > 0)
		return;
	lists = (struct bh_reader){ machine->page_lists.data, machine->page_lists.size };
	prefetch_copy(&machine->ram.mem, &lists);
	prefetch_map(&machine->ram.mem, vcpu->fd, &lists);
	bh_buf_free(&machine->page_lists);
	malloc_trim(0); /* building the machine and its filters has left much behind */
}

static int serve_access(struct vcpu *vcpu, struct kvm_run *exit, struct bh_err *err)
{
	if (exit->exit_reason != KVM_EXIT_MMIO)
		return arch_serve_exit(vcpu->context, vcpu, err);
	return slots_serve(vcpu->context, vcpu, exit) ? 0 : VCPU_REPLACED;
}

static void count_parked_vcpu(void *machine)
{
	((struct machine *)machine)->parked_vcpus++;
}

static void vcpu_stopped(struct vcpu *vcpu, const struct bh_err *why)
{
	struct machine *machine = vcpu->context;

	if (!why) {
		loop_call(&machine->calls, count_parked_vcpu, machine);
		return;
	}
	serial_flush(&machine->serial);
	bh_error("%s", why->text);
	_exit(why->code == ESHUTDOWN ? ENGINE_EXIT_GUEST_STOPPED : ENGINE_EXIT_FAILED);
}

static void serial_interrupt(struct serial *serial)
{
	arch_interrupt(bh_container_of(serial, struct machine, serial), LAYOUT_SERIAL_IRQ);
}

int machine_create_vcpu(struct machine *machine, unsigned number, struct bh_err *err)
{
	struct vcpu *vcpu = &machine->vcpus[machine->vcpu_count];

	if (machine->vcpu_count == machine->config->vcpus_max)
		return bh_refuse(err, ENOSPC, "the guest has all its vCPUs");
	*vcpu = (struct vcpu){ vcpu_begin, serve_access, vcpu_stopped, machine };
	if (vcpu_init(vcpu, machine->vm_fd, number, machine->vcpu_run_size, err) < 0 ||
	    arch_init_vcpu(machine, vcpu, err) < 0)
		return bh_wrap(err, "create vCPU %u", number);
	machine->vcpu_count++;
	return 0;
}

static int create_vcpus(struct machine *machine, struct bh_err *err)
{
	int run_size = kvm_call(machine->config->kvm_fd, KVM_GET_VCPU_MMAP_SIZE, 0, err);

	if (run_size < 0)
		return run_size;
	machine->vcpu_run_size = run_size;
	machine->vcpus = bh_alloc(machine->config->vcpus_max, sizeof(struct vcpu));
	for (unsigned i = 0; i < machine->config->vcpus; i++)
		if (machine_create_vcpu(machine, i, err) < 0)
			return bh_err_result(err);
	return 0;
}

static int create_devices(struct machine *machine, struct bh_err *err)
{
	const struct engine_machine *config = machine->config;
	const struct guest_mem_region *spare = &machine->ram.spare;

	machine->serial =
		(struct serial){ STDERR_FILENO, serial_interrupt, PTHREAD_MUTEX_INITIALIZER };
	if (slots_fill(machine, SLOT_VSOCK, config->vsock, err) < 0 ||
	    slots_fill(machine, SLOT_FS, config->fs, err) < 0)
		return bh_err_result(err);
	if (spare->size == 0)
		return 0;
	return slots_fill(machine, SLOT_MEM, virtio_mem_new(config->loop, spare), err);
}

static int build(struct machine *machine, struct bh_err *err)
{
	const struct engine_machine *config = machine->config;
	uint64_t max_bytes = bh_max(config->memory_max_bytes, config->memory_bytes);

	machine->vm_fd = kvm_call(config->kvm_fd, KVM_CREATE_VM, 0, err);
	if (machine->vm_fd < 0)
		return machine->vm_fd;
	defer_close(machine->vm_fd);
	/* RAM comes first: after a device, recent hosts wait 5 ms for a grace period to add it. */
	if (arch_init(machine, err) < 0 ||
	    ram_init(&machine->ram, machine->vm_fd, config->memory_bytes,
		     max_bytes - config->memory_bytes, arch_address_limit(machine), err) < 0 ||
	    slots_init(machine, config->template_state_fd >= 0 || config->snapshots.source, err) <
		    0 ||
	    arch_create_chipset(machine, err) < 0 || create_vcpus(machine, err) < 0 ||
	    loop_calls_init(&machine->calls, config->loop, err) < 0)
		return bh_err_result(err);
	return create_devices(machine, err);
}

static int add_balloon(struct machine *machine, struct bh_err *err)
{
	return slots_fill(machine, SLOT_BALLOON, virtio_balloon_new(machine->config->loop), err);
}

static int boot(struct machine *machine, struct bh_err *err)
{
	const struct engine_machine *config = machine->config;
	bh_auto(bh_freep) char *command_line =
		vm_kernel_cmdline(VM_ENGINE_KVM, config->vcpus, config->mitigations, config->debug);

	ram_use_huge_pages(&machine->ram, true);
	if (!config->for_template && add_balloon(machine, err) < 0)
		return bh_err_result(err);
	return arch_boot(machine, command_line, err);
}

/*
 * Turns on huge pages for a busy clone. Huge pages spare a clone an exit for every 4 KiB, but would
 * multiply the size of an idle one.
 */
static void enable_huge_pages(struct busy_watch *busy)
{
	ram_use_huge_pages(&bh_container_of(busy, struct machine, busy)->ram, true);
}

/*
 * Shows a large clone its balloon. A guest that finds a balloon goes through all its free memory,
 * and so copies megabytes.
 */
static void reveal_balloon(struct busy_watch *busy)
{
	struct machine *machine = bh_container_of(busy, struct machine, busy);
	struct bh_err err;

	if (machine->slots[SLOT_BALLOON].device)
		return;
	if (add_balloon(machine, &err) < 0)
		bh_warn("freed memory will not return to the host: %s", err.text);
	else
		arch_interrupt(machine, LAYOUT_REVEAL_IRQ);
}

static int prepare_clone(struct machine *machine, struct bh_err *err)
{
	int lists_fd = machine->config->page_lists_fd;

	if (lists_fd >= 0 &&
	    bh_read_fd(lists_fd, PAGE_LISTS_SIZE_MAX, &machine->page_lists, err) < 0)
		return bh_wrap(err, "read the lists of pages to prefetch");
	if (machine->trim.original) {
		bh_buf_append(&machine->trim.pages, machine->page_lists.data,
			      machine->page_lists.size);
		trim_soon(machine);
	}
	machine->busy =
		(struct busy_watch){ enable_huge_pages, reveal_balloon, machine->config->loop };
	return busy_watch_start(&machine->busy, machine->config->vcpus, machine->config->vcpus_max,
				err);
}

static int clone_template(struct machine *machine, struct bh_err *err)
{
	const struct engine_machine *config = machine->config;

	ram_use_huge_pages(&machine->ram, false);
	if (machine_restore_template(machine, err) < 0)
		return bh_wrap(err, "restore the template");
	if (config->for_template)
		return ram_log_pages(&machine->ram, err);
	return prepare_clone(machine, err);
}

static int kvm_grow_memory(struct engine *engine, uint64_t total_bytes, struct bh_err *err)
{
	struct machine *machine = machine_of(engine);
	struct ram *ram = &machine->ram;
	uint64_t added_bytes;

	if (total_bytes <= ram->size + machine->offered_bytes)
		return 0;
	if (total_bytes > ram->size + ram->spare.size)
		return bh_refuse(err, ENOMEM, "this guest cannot grow past %" PRIu64 " MiB",
				 (ram->size + ram->spare.size) / BH_MIB);
	added_bytes = bh_round_up(total_bytes - ram->size, VIRTIO_MEM_BLOCK_BYTES);
	if (ram_expose_spare(ram, added_bytes, err) < 0)
		return bh_wrap(err, "add memory");
	machine->offered_bytes = added_bytes;
	virtio_mem_offer(machine->slots[SLOT_MEM].device, added_bytes);
	return 0;
}

static int restore_snapshot(struct machine *machine, struct bh_err *err)
{
	uint64_t added_bytes = machine->config->snapshots.source->added_bytes;

	if (added_bytes > machine->ram.spare.size)
		return bh_refuse(err, ENOTSUP, "it had more memory than this CPU can address");
	ram_use_huge_pages(&machine->ram, false);
	if (kvm_grow_memory(&machine->engine, machine->ram.size + added_bytes, err) < 0 ||
	    (machine_snapshot_has(machine, SLOT_BALLOON) && add_balloon(machine, err) < 0) ||
	    machine_restore_snapshot(machine, err) < 0)
		return bh_err_result(err);
	return prepare_clone(machine, err);
}

static int load_guest(struct machine *machine, struct bh_err *err)
{
	if (machine->config->snapshots.source)
		return restore_snapshot(machine, err);
	if ((machine->config->template_state_fd < 0 ? boot : clone_template)(machine, err) < 0)
		return bh_err_result(err);
	slots_refresh(machine);
	return 0;
}

static int kvm_create(struct engine_machine *config, struct engine **out, struct bh_err *err)
{
	static struct machine machine;

	machine = (struct machine){ .engine.ops = &kvm_engine_ops, .config = config };
	if (config->snapshots.source && !config->snapshots.source->kvm)
		return bh_refuse(err, EBADMSG, "its state is not that of the kvm engine");
	if (build(&machine, err) < 0)
		return bh_wrap(err, "create the virtual machine");
	if (load_guest(&machine, err) < 0)
		return bh_err_result(err);
	bh_closep(&config->kvm_fd);
	bh_closep(&config->kernel_fd);
	bh_closep(&config->initramfs_fd);
	bh_closep(&config->template_memory_fd);
	bh_closep(&config->template_state_fd);
	bh_closep(&config->page_lists_fd);
	*out = &machine.engine;
	return 0;
}

static int kvm_start(struct engine *engine, struct bh_err *err)
{
	struct machine *machine = machine_of(engine);

	return machine->config->snapshots.paused ? 0 : machine_start_vcpus(machine, err);
}

static int kvm_add_device(struct engine *engine, enum engine_slot slot,
			  struct virtio_device *device, struct bh_err *err)
{
	return slots_fill(machine_of(engine), SLOT_FIRST_NIC + (unsigned)slot, device, err);
}

/* Creates a vCPU that the guest's tables have listed since its boot, so no event announces it. */
static int kvm_add_vcpu(struct engine *engine, unsigned number, struct bh_err *err)
{
	struct machine *machine = machine_of(engine);

	for (unsigned i = 0; i < machine->vcpu_count; i++)
		if (machine->vcpus[i].index == number)
			return 0;
	if (machine_create_vcpu(machine, number, err) < 0 ||
	    arch_prepare_vcpu(&machine->vcpus[machine->vcpu_count - 1], err) < 0)
		return bh_err_result(err);
	return kvm_start(engine, err);
}

static int kvm_save(struct engine *engine, int memory_fd, int state_fd, struct bh_err *err)
{
	struct machine *machine = machine_of(engine);

	if (machine->offered_bytes > 0)
		return bh_refuse(err, EBUSY, "a guest whose memory has grown cannot be a template");
	machine_park_vcpus(machine);
	return machine_save_template(machine, memory_fd, state_fd, err);
}

static int kvm_list_pages(struct engine *engine, int fd, struct bh_err *err)
{
	struct machine *machine = machine_of(engine);

	if (machine->config->for_template)
		return prefetch_save_list(&machine->ram, fd, err);
	return prefetch_save_working_set(&machine->ram.mem, machine->config->pagemap_fd, fd, err);
}

/* A new mapping has lost the advice of the old one. */
static void kvm_remapped(struct engine *engine)
{
	struct ram *ram = &machine_of(engine)->ram;

	ram_use_huge_pages(ram, ram->huge);
}

#define ALLOW_REQUEST(request) JAIL_ALLOW_IF(ioctl, 1, request)

static const struct jail_syscall kvm_run_syscalls[] = {
	ALLOW_REQUEST(KVM_RUN),
	ALLOW_REQUEST(KVM_IRQ_LINE),
	ALLOW_REQUEST(KVM_PRE_FAULT_MEMORY),
	JAIL_END,
};

static const struct jail_syscall kvm_syscalls[] = {
	ALLOW_REQUEST(KVM_IRQ_LINE),
	JAIL_ALLOW(poll),
	JAIL_ALLOW_IF(tgkill, 2, VCPU_KICK_SIGNAL),
	JAIL_ALLOW(timerfd_settime), /* for virtio_workers_hire */
	/* For new devices and more memory. */
	ALLOW_REQUEST(KVM_IOEVENTFD),
	ALLOW_REQUEST(KVM_SET_USER_MEMORY_REGION),
	JAIL_ALLOW(eventfd2),
	/* For noticing a busy clone. */
	JAIL_ALLOW(getrusage),
	JAIL_ALLOW(setitimer),
	JAIL_END,
};

static const struct jail_syscall kvm_template_syscalls[] = {
	ARCH_SAVE_REQUESTS(ALLOW_REQUEST),
	ALLOW_REQUEST(KVM_GET_DIRTY_LOG),
	JAIL_ALLOW(ftruncate),
	JAIL_ALLOW(pread64),
	JAIL_ALLOW(pwrite64),
	JAIL_END,
};

static const struct jail_syscall kvm_vcpu_syscalls[] = {
	ALLOW_REQUEST(KVM_CREATE_VCPU),
	ARCH_NEW_VCPU_REQUESTS(ALLOW_REQUEST),
	JAIL_END,
};

static const struct jail_syscall kvm_snapshot_syscalls[] = {
	ARCH_SAVE_REQUESTS(ALLOW_REQUEST),
	JAIL_ALLOW(pread64),
	JAIL_END,
};

const struct engine_ops kvm_engine_ops = {
	.create = kvm_create,
	.file_threads = { kvm_run_syscalls, .run_vcpus = true },
	.syscalls = kvm_syscalls,
	.template_syscalls = kvm_template_syscalls,
	.vcpu_syscalls = kvm_vcpu_syscalls,
	.snapshot_syscalls = kvm_snapshot_syscalls,
	.start = kvm_start,
	.add_vcpu = kvm_add_vcpu,
	.add_device = kvm_add_device,
	.grow_memory = kvm_grow_memory,
	.save = kvm_save,
	.list_pages = kvm_list_pages,
	.pause = kvm_pause,
	.load_devices = kvm_load_devices,
	.resume = kvm_resume,
	.save_state = kvm_save_state,
	.memory = kvm_memory,
	.find_changes = kvm_find_changes,
	.remapped = kvm_remapped,
};
