#include "vmm/qemu/command.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "vmm/qemu/machine.h"
#include "vmm/qemu/version.h"

void qemu_add(struct qemu_command *command, const char *option, const char *format, ...)
{
	va_list arguments;

	if (command->count + 2 > QEMU_ARGUMENTS_MAX)
		abort();
	command->argv[command->count++] = (char *)option;
	va_start(arguments, format);
	if (vasprintf(&command->argv[command->count++], format, arguments) < 0)
		abort();
	va_end(arguments);
}

static void add_console(struct qemu_command *command)
{
	qemu_add(command, "-display", "none");
	qemu_add(command, "-chardev", "file,id=console,path=/dev/fdset/1,append=on");
	qemu_add(command, "-add-fd", "fd=%d,set=1", dup(STDERR_FILENO));
	qemu_add(command, "-serial", "chardev:console");
}

static void add_accelerator(struct qemu_command *command, const struct launch *launch)
{
	/* With a thread for each vCPU, QEMU 7.2 can run code that another has patched away. */
	const char *threads = command->emulator_version >= 10 ? "multi" : "single";

	if (launch->engine == VM_ENGINE_QEMU_KVM)
		qemu_add(command, "-accel", "kvm");
	else
		qemu_add(command, "-accel", "tcg,thread=%s,tb-size=128", threads);
	if (launch->fds[LAUNCH_QTEST] < 0)
		return;
	qemu_add(command, "-chardev", "socket,id=qtest,fd=%d", launch->fds[LAUNCH_QTEST]);
	qemu_add(command, "-object", "qtest,id=writer,chardev=qtest,log=none");
}

static void add_memory(struct qemu_command *command, const struct launch *launch)
{
	static const char backend[] = "memory-backend-file,share=on";
	uint64_t size = launch->memory_bytes;
	uint64_t spare = vm_spare_bytes(size, launch->memory_max_bytes);

	qemu_add(command, "-m", "%" PRIu64 "B,maxmem=%" PRIu64 "B", size, size + spare);
	qemu_add(command, "-object", "%s,id=ram,mem-path=/fd/%d,size=%" PRIu64, backend,
		 launch->fds[LAUNCH_RAM], size);
	qemu_add(command, "-device",
		 "virtio-balloon-pci,addr=3,disable-legacy=on,free-page-reporting=on");
	if (spare == 0)
		return;
	qemu_add(command, "-object", "%s,id=spare,mem-path=/fd/%d,size=%" PRIu64, backend,
		 launch->fds[LAUNCH_SPARE_RAM], spare);
	qemu_add(command, "-device", "virtio-mem-pci,id=mem,addr=4,memdev=spare");
}

static void add_guest(struct qemu_command *command, const struct launch *launch)
{
	qemu_add(command, "-kernel", "/fd/%d", launch->fds[LAUNCH_KERNEL]);
	qemu_add(command, "-initrd", "/fd/%d", launch->fds[LAUNCH_INITRAMFS]);
	qemu_add(command, "-chardev", "socket,id=monitor,fd=%d", launch->fds[LAUNCH_MONITOR]);
	qemu_add(command, "-mon", "monitor,mode=control");
	qemu_add(command, "-chardev", "socket,id=fs,fd=%d", launch->fds[LAUNCH_FS]);
	qemu_add(command, "-chardev", "socket,id=vsock,fd=%d", launch->fds[LAUNCH_VSOCK]);
	if (launch->from_template) {
		qemu_add(command, "-incoming", "defer");
	} else {
		qemu_add(command, "-device", "%s", QEMU_VSOCK_DEVICE);
		qemu_add(command, "-device", "%s", QEMU_FS_DEVICE);
		if (launch->for_template)
			qemu_add(command, "-device", "%s", QEMU_MARKER_DEVICE);
	}
}

char **qemu_command(char *program, const char *firmware_dir, const struct launch *launch)
{
	static struct qemu_command command;

	command = (struct qemu_command){
		4, { program, "-nodefaults", "-no-user-config", "-no-reboot" }
	};
	if (launch->engine == VM_ENGINE_QEMU_TCG)
		command.emulator_version = qemu_major_version(program);
	qemu_add(&command, "-sandbox", "on,spawn=deny");
	qemu_add(&command, "-L", "%s", firmware_dir);
	qemu_add_board(&command, launch);
	add_accelerator(&command, launch);
	add_console(&command);
	add_memory(&command, launch);
	add_guest(&command, launch);
	return command.argv;
}
