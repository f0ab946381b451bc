/*
 * bulkhead-vm [QEMU]: a sandbox's virtual machine, started by its supervisor. With the path of
 * QEMU, it jails itself and becomes that program.
 */
#include <signal.h>

#include "base/log.h"
#include "vmm/engine.h"
#include "vmm/qemu/exec.h"
#include "vmm/serve.h"

static int run(const char *qemu_path, struct bh_err *err)
{
	struct launch launch;

	if (launch_receive(CONTROL_FD, &launch, err) < 0)
		return bh_err_result(err);
	if (launch.debug)
		bh_log_config.level = BH_LOG_DEBUG;
	return qemu_path ? qemu_exec(qemu_path, &launch, err) : vm_serve(&launch, err);
}

int main(int argc, char **argv)
{
	struct bh_err err;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	/* Other threads may be running, and the jail forbids the calls of exit handlers. */
	if (run(argc > 1 ? argv[1] : NULL, &err) == 0)
		_exit(0);
	bh_error("%s", err.text);
	_exit(ENGINE_EXIT_FAILED);
}
