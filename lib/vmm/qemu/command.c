#include "vmm/qemu/command.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "vmm/cmdline.h"
#include "vmm/qemu/machine.h"
#include "vmm/x86/tsc.h"

#define ARGUMENTS_MAX 80

struct command {
	size_t count;
	char *argv[ARGUMENTS_MAX + 1];
};

static bh_printf(3) void add(struct command *command, const char *option, const char *format, ...)
{
	va_list arguments;

	if (command->count + 2 > ARGUMENTS_MAX)
		abort();
	command->argv[command->count++] = (char *)option;
	va_start(arguments, format);
	if (vasprintf(&command->argv[command->count++], format, arguments) < 0)
		abort();
	va_end(arguments);
}

/*
 * A Q35 with a bridge, whose slots can be filled later. The i440FX needs no bridge, but its
 * firmware works out each device's interrupt in a loop that doubles the time of a start from a
 * template.
 */
static void add_board(struct command *command, const struct launch *launch)
{
	add(command, "-machine", "q35,memory-backend=ram,%s",
	    "graphics=off,hpet=off,i8042=off,sata=off,smbus=off,smm=off,usb=off,vmport=off");
	if (launch->engine == VM_ENGINE_QEMU_KVM) {
		add(command, "-accel", "kvm");
		add(command, "-cpu", "host,-vmx,-svm,pmu=off");
	} else {
		/* With a thread for each vCPU, QEMU 7.2 can run code that another has patched away.
		 */
		add(command, "-accel", "tcg,thread=single,tb-size=128");
		/*
		 * Five levels of page tables, and string moves byte by byte, are slow to emulate.
		 * Instructions that many real CPUs lack would keep a checkpoint from moving to
		 * them.
		 */
		add(command, "-cpu", "max,-svm,-la57,-erms,-fsrm,-3dnow,-3dnowext,-sse4a");
		add(command, "-chardev", "socket,id=qtest,fd=%d", launch->fds[LAUNCH_QTEST]);
		add(command, "-object", "qtest,id=writer,chardev=qtest,log=none");
	}
	add(command, "-smp", "%u", launch->vcpus);
	add(command, "-device", "pci-bridge,id=slots,addr=2,chassis_nr=1,shpc=off,msi=off");
	add(command, "-bios", "qboot.rom");
	add(command, "-display", "none");
	add(command, "-chardev", "file,id=console,path=/dev/fdset/1,append=on");
	add(command, "-add-fd", "fd=%d,set=1", dup(STDERR_FILENO));
	add(command, "-serial", "chardev:console");
}

static void add_memory(struct command *command, const struct launch *launch)
{
	static const char backend[] = "memory-backend-file,share=on";
	uint64_t size = launch->memory_bytes;
	uint64_t spare = qemu_spare_bytes(size, launch->memory_max_bytes);

	add(command, "-m", "%" PRIu64 "B,maxmem=%" PRIu64 "B", size, size + spare);
	add(command, "-object", "%s,id=ram,mem-path=/fd/%d,size=%" PRIu64, backend,
	    launch->fds[LAUNCH_RAM], size);
	add(command, "-device",
	    "virtio-balloon-pci,addr=3,disable-legacy=on,free-page-reporting=on");
	if (spare == 0)
		return;
	add(command, "-object", "%s,id=spare,mem-path=/fd/%d,size=%" PRIu64, backend,
	    launch->fds[LAUNCH_SPARE_RAM], spare);
	add(command, "-device", "virtio-mem-pci,id=mem,addr=4,memdev=spare");
}

static void add_guest(struct command *command, const struct launch *launch)
{
	bh_auto(bh_freep) char *cmdline =
		vm_kernel_cmdline(launch->engine, launch->mitigations, launch->debug);

	add(command, "-kernel", "/fd/%d", launch->fds[LAUNCH_KERNEL]);
	add(command, "-initrd", "/fd/%d", launch->fds[LAUNCH_INITRAMFS]);
	/* The kernel's own measurement is wrong many times over if QEMU is preempted during it. */
	if (launch->engine == VM_ENGINE_QEMU_TCG && !launch->from_template)
		add(command, "-append", "%s tsc_early_khz=%" PRIu64, cmdline, tsc_measure_khz());
	else
		add(command, "-append", "%s", cmdline);
	add(command, "-chardev", "socket,id=monitor,fd=%d", launch->fds[LAUNCH_MONITOR]);
	add(command, "-mon", "monitor,mode=control");
	add(command, "-chardev", "socket,id=fs,fd=%d", launch->fds[LAUNCH_FS]);
	add(command, "-chardev", "socket,id=vsock,fd=%d", launch->fds[LAUNCH_VSOCK]);
	if (launch->from_template) {
		add(command, "-incoming", "defer");
	} else {
		add(command, "-device", "%s", QEMU_VSOCK_DEVICE);
		add(command, "-device", "%s", QEMU_FS_DEVICE);
		if (launch->for_template)
			add(command, "-device", "%s", QEMU_MARKER_DEVICE);
	}
}

char **qemu_command(char *program, const char *firmware_dir, const struct launch *launch)
{
	static struct command command;

	command =
		(struct command){ 4, { program, "-nodefaults", "-no-user-config", "-no-reboot" } };
	add(&command, "-sandbox", "on,spawn=deny");
	add(&command, "-L", "%s", firmware_dir);
	add_board(&command, launch);
	add_memory(&command, launch);
	add_guest(&command, launch);
	return command.argv;
}
