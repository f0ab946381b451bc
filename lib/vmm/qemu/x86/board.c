/* The PC that QEMU builds. */
#include <inttypes.h>

#include "base/alloc.h"
#include "vmm/cmdline.h"
#include "vmm/qemu/command.h"
#include "vmm/x86/tsc.h"

/*
 * Returns the model of the processors. Five levels of page tables, and string moves byte by byte,
 * are slow to emulate. Instructions that many real CPUs lack would keep a checkpoint from moving.
 */
static const char *processor_model(const struct launch *launch)
{
	if (launch->engine == VM_ENGINE_QEMU_KVM)
		return "host,-vmx,-svm,pmu=off";
	return "max,-svm,-la57,-erms,-fsrm,-3dnow,-3dnowext,-sse4a";
}

/*
 * Returns how many vCPUs the board starts with. Linux takes an emulated board for a real one, and
 * ignores its empty places. So that has all its vCPUs, which sleep until they are used.
 */
static unsigned present_vcpus(const struct launch *launch)
{
	return launch->engine == VM_ENGINE_QEMU_TCG ? launch->vcpus_max : launch->vcpus;
}

static void add_cmdline(struct qemu_command *command, const struct launch *launch)
{
	bh_auto(bh_freep) char *cmdline = vm_kernel_cmdline(launch->engine, launch->vcpus,
							    launch->mitigations, launch->debug);
	/* QEMU 7 translates a library again for each address that it is loaded at. */
	const char *layout = command->emulator_version == 7 ? " norandmaps" : "";

	/* The kernel's own measurement is wrong many times over if QEMU is preempted during it. */
	if (launch->engine == VM_ENGINE_QEMU_TCG && !launch->from_template)
		qemu_add(command, "-append", "%s%s tsc_early_khz=%" PRIu64, cmdline, layout,
			 tsc_measure_khz());
	else
		qemu_add(command, "-append", "%s", cmdline);
}

/*
 * Asks for a Q35 with a bridge, whose slots can be filled later. The i440FX needs no bridge, but
 * its firmware works out each device's interrupt in a loop that doubles the time of a start from a
 * template.
 */
void qemu_add_board(struct qemu_command *command, const struct launch *launch)
{
	qemu_add(command, "-machine", "%s,memory-backend=ram,%s",
		 launch->board[0] ? launch->board : "q35",
		 "graphics=off,hpet=off,i8042=off,sata=off,smbus=off,smm=off,usb=off,vmport=off");
	qemu_add(command, "-cpu", "%s", processor_model(launch));
	qemu_add(command, "-smp", "%u,maxcpus=%u,sockets=1,threads=1", present_vcpus(launch),
		 launch->vcpus_max);
	qemu_add(command, "-device", "pci-bridge,id=slots,addr=2,chassis_nr=1,shpc=off,msi=off");
	qemu_add(command, "-bios", "qboot.rom");
	add_cmdline(command, launch);
}

char *qemu_vcpu_device(unsigned number)
{
	return bh_format("{\"driver\":\"host-x86_64-cpu\",\"id\":\"vcpu%u\",\"socket-id\":0,"
			 "\"core-id\":%u,\"thread-id\":0}",
			 number, number);
}
