/* The engines' names, and which of them this host can run. */
#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "vm/arch.h"
#include "vm/instance.h"

static const char *const engine_names[] = {
	[VM_ENGINE_AUTO] = "auto",
	[VM_ENGINE_KVM] = "kvm",
	[VM_ENGINE_QEMU_KVM] = "qemu-kvm",
	[VM_ENGINE_QEMU_TCG] = "qemu-tcg",
};

const char *vm_engine_name(enum vm_engine engine)
{
	return engine_names[engine];
}

int vm_engine_parse(const char *name, enum vm_engine *out, struct bh_err *err)
{
	for (size_t i = 0; i < bh_countof(engine_names); i++) {
		if (bh_streq(name, engine_names[i])) {
			*out = (enum vm_engine)i;
			return 0;
		}
	}
	return bh_refuse(err, EINVAL,
			 "unknown engine \"%s\": choose auto, kvm, qemu-kvm or qemu-tcg", name);
}

const char *vm_find_qemu(const char *configured, struct bh_err *err)
{
	if (configured) {
		if (access(configured, X_OK) == 0)
			return configured;
		bh_err_set(err, errno, true, "QEMU cannot be run from %s", configured);
		return NULL;
	}
	for (const char *const *path = vm_arch_qemu_paths; *path; path++)
		if (access(*path, X_OK) == 0)
			return *path;
	bh_err_set(err, ENOENT, false, "QEMU is not installed: install the package %s",
		   vm_arch_qemu_package);
	return NULL;
}

static int probe_kvm(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;

	/* A software back end such as PVM offers /dev/kvm too, and a stock kernel hangs on it. */
	if (vm_arch_check_processor(err) < 0)
		return bh_err_result(err);
	fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	if (fd < 0 && (errno == ENOENT || errno == ENODEV || errno == ENXIO))
		return bh_refuse(err, ENODEV, "/dev/kvm is missing: load %s", vm_arch_kvm_modules);
	if (fd < 0 && errno == EACCES)
		return bh_refuse(err, EACCES, "/dev/kvm is closed to this user: join its group");
	if (fd < 0)
		return bh_fail(err, errno, "open /dev/kvm");
	if (ioctl(fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return bh_refuse(err, ENOTSUP, "/dev/kvm does not speak version %d of KVM's API",
				 KVM_API_VERSION);
	return 0;
}

int vm_engine_probe(enum vm_engine engine, const char *qemu_path, struct bh_err *err)
{
	if (engine != VM_ENGINE_QEMU_TCG && probe_kvm(err) < 0)
		return bh_err_result(err);
	if (engine != VM_ENGINE_KVM && !vm_find_qemu(qemu_path, err))
		return bh_err_result(err);
	return 0;
}
