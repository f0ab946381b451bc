/* The part of the guest kernel's command line that describes a PC. */
#include "vmm/cmdline.h"

/*
 * The console is a 16550. The kernel does not probe, test or wait for hardware that is absent. Nor
 * does it rewrite its code for one CPU, which a clone would have to undo on gaining another.
 */
#define PC                                                                         \
	"console=ttyS0 8250.nr_uarts=1 no_timer_check tsc=reliable noreplace-smp " \
	"i8042.noaux i8042.nokbd i8042.nomux i8042.nopnp "

/* The kernel would prefer the bare TSC, but only kvm-clock stays right if the host's is unstable.
 */
#define ON_KVM "clocksource=kvm-clock"

const char *arch_kernel_cmdline(enum vm_engine engine)
{
	if (engine == VM_ENGINE_KVM)
		return PC "reboot=acpi,panic_warm pci=off " ON_KVM;
	if (engine == VM_ENGINE_QEMU_KVM)
		return PC "reboot=t pci=lastbus=0 " ON_KVM;
	/* QEMU 7.2 can leave rubbish in the flags after a cmpxchg16b, which crashes the kernel. */
	return PC "reboot=t pci=lastbus=0 clearcpuid=cx16";
}
