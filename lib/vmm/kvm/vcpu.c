#include "vmm/kvm/vcpu.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/macro.h"

int vcpu_init(struct vcpu *vcpu, int vm_fd, unsigned index, size_t run_size, struct bh_err *err)
{
	vcpu->index = index;
	sem_init(&vcpu->unparked, 0, 0);
	vcpu->fd = kvm_call(vm_fd, KVM_CREATE_VCPU, index, err);
	if (vcpu->fd < 0)
		return vcpu->fd;
	vcpu->run = mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
	if (vcpu->run == MAP_FAILED)
		return bh_fail(err, errno, "map a vCPU");
	return 0;
}

static int handle_exit(struct vcpu *vcpu, struct bh_err *err)
{
	struct kvm_run *run = vcpu->run;

	switch (run->exit_reason) {
	case KVM_EXIT_FAIL_ENTRY:
		return bh_refuse(err, EIO, "KVM could not enter vCPU %u: hardware reason %#llx",
				 vcpu->index, run->fail_entry.hardware_entry_failure_reason);
	case KVM_EXIT_INTERNAL_ERROR:
		return bh_refuse(err, EIO, "KVM gave up on vCPU %u: internal error %u%s",
				 vcpu->index, run->internal.suberror,
				 run->internal.suberror == KVM_INTERNAL_ERROR_EMULATION
					 ? " (an instruction that it cannot emulate)"
					 : "");
	default:
		return vcpu->access(vcpu, run, err);
	}
}

static int run_until_stopped(struct vcpu *vcpu, struct bh_err *err)
{
	for (;;) {
		if (ioctl(vcpu->fd, KVM_RUN, 0) == 0) {
			int result = handle_exit(vcpu, err);

			if (result != 0)
				return result;
		} else if (errno != EINTR && errno != EAGAIN) {
			return bh_fail(err, errno, "run vCPU %u", vcpu->index);
		} else if (__atomic_load_n(&vcpu->run->immediate_exit, __ATOMIC_ACQUIRE)) {
			/* Only now has KVM completed the last access. */
			return 0;
		}
	}
}

void *vcpu_run(void *argument)
{
	struct vcpu *vcpu = argument;
	struct bh_err err;
	sigset_t kick;
	int result;

	sigemptyset(&kick);
	sigaddset(&kick, VCPU_KICK_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &kick, NULL);
	if (atomic_exchange(&vcpu->thread_id, gettid()) == 0)
		vcpu->begin(vcpu);
	while ((result = run_until_stopped(vcpu, &err)) == 0) {
		vcpu->stopped(vcpu, NULL);
		TEMP_FAILURE_RETRY(sem_wait(&vcpu->unparked));
	}
	if (result != VCPU_REPLACED)
		vcpu->stopped(vcpu, &err);
	return NULL;
}

static void interrupt_only(int signal)
{
}

/* A thread that the signal misses has yet to enter KVM_RUN, and sees the flag there. */
void vcpu_park(struct vcpu *vcpu)
{
	const struct sigaction action = { .sa_handler = interrupt_only, .sa_flags = SA_RESTART };

	sigaction(VCPU_KICK_SIGNAL, &action, NULL);
	__atomic_store_n(&vcpu->run->immediate_exit, 1, __ATOMIC_SEQ_CST);
	tgkill(getpid(), vcpu->thread_id, VCPU_KICK_SIGNAL);
}

void vcpu_unpark(struct vcpu *vcpu)
{
	__atomic_store_n(&vcpu->run->immediate_exit, 0, __ATOMIC_RELEASE);
	sem_post(&vcpu->unparked);
}
