/* Tells a clone that is silent from one that a busy host makes slow. */
#include "base/clock.h"
#include "vm/instance.h"

#define DEFAULT_BOOT_TIMEOUT_MS 60000
#define SHARE_OF_BOOT 12 /* a clone starts more times as fast as this */
#define CLONE_TIMEOUT_MIN_MS 2000

int vm_boot_timeout_ms(const struct vm_config *config)
{
	return config->boot_timeout_ms ?: DEFAULT_BOOT_TIMEOUT_MS;
}

int vm_clone_timeout_ms(const struct vm_config *config)
{
	return bh_max(vm_boot_timeout_ms(config) / SHARE_OF_BOOT, CLONE_TIMEOUT_MIN_MS);
}

int vm_clone_time_left_ms(struct vm *vm, const struct vm_config *config, int64_t began_ms)
{
	int64_t allowed_ms = vm_clone_timeout_ms(config) + reaper_starved_ms(vm->reaper);

	return bh_left_ms(began_ms + bh_min(allowed_ms, vm_boot_timeout_ms(config)));
}

int vm_fail_clone_timeout(const struct vm_config *config, struct bh_err *err)
{
	return bh_refuse(err, ETIMEDOUT, "the guest was silent for %g s",
			 vm_clone_timeout_ms(config) / 1000.0);
}
