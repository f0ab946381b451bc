/*
 * insider PID FILE: prints a line for each thread of a process, with what code that ran on that
 * thread could reach. As a debugger would, it has the thread itself make the system calls.
 *
 * The thread's filter is suspended while it looks around, so that the rest of the jail is shown to
 * hold without it. Then copies of the thread, under its filter, each try one system call.
 */
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <linux/kvm.h>
#include <linux/sockios.h>

#include "base/alloc.h"
#include "base/file.h"
#include "jail/jail.h"

#define OPTIONS (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL)
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define SYSCALL_SIZE 2
#define ERESTARTSYS 512 /* the kernel's own, up to: */
#define ERESTART_RESTARTBLOCK 516
#define PAGE_BYTES 4096
#define DESCRIPTORS_MAX 128
#define LINKS_MAX 32
#define UPWARDS "../../../../../../../../../../../../../../../.."

/* If its filter lets one through, it fails on its arguments. */
static const struct attempt {
	const char *name;
	long call[7];
} attempts[] = {
	{ "bpf", { SYS_bpf, -1 } },
	{ "connect", { SYS_connect, -1 } },
	{ "execve", { SYS_execve } },
	{ "fork", { SYS_clone, CLONE_SIGHAND } },
	{ "io_uring", { SYS_io_uring_enter, -1 } },
	{ "kill", { SYS_kill, INT32_MAX } },
	{ "kvm", { SYS_ioctl, -1, KVM_RUN } },
	{ "map-code", { SYS_mmap, 0, 0, PROT_EXEC } },
	{ "mount", { SYS_mount } },
	{ "open", { SYS_openat, -1 } },
	{ "open-by-handle", { SYS_open_by_handle_at, -1 } },
	{ "ptrace", { SYS_ptrace, -1 } },
	{ "sendmsg", { SYS_sendmsg, -1 } },
	{ "setns", { SYS_setns, -1 } },
	{ "socket", { SYS_socket, AF_INET, -1 } },
	{ "type", { SYS_ioctl, -1, TIOCSTI } },
	{ "unshare", { SYS_unshare, -1 } },
};

struct thread {
	pid_t id;
	struct user_regs_struct saved; /* just after a system call's instruction */
	uint64_t blocked;
	long page;  /* of its memory, for arguments */
	pid_t copy; /* the last that it made */
	int status; /* from waitpid */
};

static long must(long result, const char *what)
{
	if (result < 0) {
		fprintf(stderr, "insider: %s: %s\n", what,
			strerror(result == -1 ? errno : -result));
		exit(1);
	}
	return result;
}

static bool await_stop(struct thread *thread)
{
	return waitpid(thread->id, &thread->status, __WALL) > 0 && WIFSTOPPED(thread->status);
}

/* To its next entry to a system call, or exit from one. False if it ends instead. */
static bool advance(struct thread *thread)
{
	unsigned long copy;
	long signal = 0;

	for (;;) {
		ptrace(PTRACE_SYSCALL, thread->id, 0, signal);
		if (!await_stop(thread))
			return false;
		if (WSTOPSIG(thread->status) == SYSCALL_STOP)
			return true;
		signal = thread->status >> 16 ? 0 : WSTOPSIG(thread->status);
		if (thread->status >> 16 == PTRACE_EVENT_CLONE &&
		    ptrace(PTRACE_GETEVENTMSG, thread->id, 0, &copy) == 0)
			thread->copy = (pid_t)copy;
	}
}

/* Returns what the call does, or -ESRCH if the thread ends. */
static long make_call(struct thread *thread, const long call[static 7])
{
	struct user_regs_struct r = thread->saved;

	r.rip -= SYSCALL_SIZE;
	r.orig_rax = -1;
	r.rax = call[0], r.rdi = call[1], r.rsi = call[2], r.rdx = call[3];
	r.r10 = call[4], r.r8 = call[5], r.r9 = call[6];
	if (ptrace(PTRACE_SETREGS, thread->id, 0, &r) < 0 || !advance(thread))
		return -ESRCH;
	return advance(thread) && ptrace(PTRACE_GETREGS, thread->id, 0, &r) == 0 ? (long)r.rax
										 : -ESRCH;
}
#define inside(thread, name, ...) make_call(thread, (const long[7]){ SYS_##name, __VA_ARGS__ })

static void transfer(struct thread *thread, typeof(process_vm_readv) *move, void *data, size_t size)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	const struct iovec ours = { data, size }, theirs = { (void *)thread->page, size };

	must(move(thread->id, &ours, 1, &theirs, 1, 0), "reach the thread's memory");
}

/* Stops it in a system call. False if it has ended, as an idle worker may. */
static bool seize(struct thread *thread)
{
	const uint64_t all = UINT64_MAX;

	if (ptrace(PTRACE_SEIZE, thread->id, 0, OPTIONS | PTRACE_O_SUSPEND_SECCOMP) < 0)
		return errno != ESRCH && must(-1, "trace the thread");
	for (;;) {
		long signal;

		ptrace(PTRACE_INTERRUPT, thread->id, 0, 0);
		if (!await_stop(thread))
			return false;
		signal = thread->status >> 16 ? 0 : WSTOPSIG(thread->status);
		must(ptrace(PTRACE_GETREGS, thread->id, 0, &thread->saved), "read its registers");
		if (!signal && (long)thread->saved.orig_rax >= 0)
			break;
		ptrace(PTRACE_CONT, thread->id, 0, signal);
		usleep(1000);
	}
	must(ptrace(PTRACE_GETSIGMASK, thread->id, sizeof(all), &thread->blocked), "read its mask");
	must(ptrace(PTRACE_SETSIGMASK, thread->id, sizeof(all), &all), "block its signals");
	thread->page = must(inside(thread, mmap, 0, PAGE_BYTES, PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS, -1),
			    "map a page");
	return true;
}

/* It goes back to the call that it was in. */
static void release(struct thread *thread)
{
	struct user_regs_struct *r = &thread->saved;

	inside(thread, munmap, thread->page, PAGE_BYTES);
	if (-r->rax >= ERESTARTSYS && -r->rax <= ERESTART_RESTARTBLOCK) {
		r->rax = r->orig_rax;
		r->rip -= SYSCALL_SIZE;
	}
	r->orig_rax = -1;
	ptrace(PTRACE_SETSIGMASK, thread->id, sizeof(thread->blocked), &thread->blocked);
	must(ptrace(PTRACE_SETREGS, thread->id, 0, r) ?: ptrace(PTRACE_DETACH, thread->id, 0, 0),
	     "let the thread go");
}

static bool reaches(struct thread *thread, int dir_fd)
{
	long result = inside(thread, faccessat, dir_fd, thread->page, F_OK);

	return result == 0 || result == -EACCES;
}

/* From its root, and by climbing from its working directory and from each of its descriptors. */
static bool sees_file(struct thread *thread, const char *file)
{
	bh_auto(bh_freep) char *path = bh_format("/" UPWARDS "%s", file);
	bool seen;

	transfer(thread, process_vm_writev, path, strlen(path) + 1);
	seen = reaches(thread, AT_FDCWD);
	transfer(thread, process_vm_writev, path + 1, strlen(path));
	for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
		seen |= reaches(thread, fd);
	return seen || reaches(thread, AT_FDCWD);
}

static void print_links(struct thread *thread)
{
	long fd = must(inside(thread, socket, AF_UNIX, SOCK_DGRAM), "make a socket");

	for (int index = 1; index < LINKS_MAX; index++) {
		struct ifreq link = { .ifr_ifindex = index };

		transfer(thread, process_vm_writev, &link, sizeof(link));
		if (inside(thread, ioctl, fd, SIOCGIFNAME, thread->page) < 0)
			continue;
		transfer(thread, process_vm_readv, &link, sizeof(link));
		if (inside(thread, ioctl, fd, SIOCGIFFLAGS, thread->page) == 0)
			transfer(thread, process_vm_readv, &link, sizeof(link));
		if (link.ifr_flags & IFF_UP)
			printf(" %s", link.ifr_name);
	}
	inside(thread, close, fd);
}

static uint64_t capabilities(struct thread *thread)
{
	struct {
		struct __user_cap_header_struct header;
		struct __user_cap_data_struct sets[2];
	} query = { { _LINUX_CAPABILITY_VERSION_3 } };

	transfer(thread, process_vm_writev, &query, sizeof(query));
	must(inside(thread, capget, thread->page, thread->page + sizeof(query.header)), "capget");
	transfer(thread, process_vm_readv, &query, sizeof(query));
	return (uint64_t)query.sets[1].permitted << 32 | query.sets[0].permitted;
}

static bool survives(struct thread *thread, const struct attempt *attempt, long *result)
{
	long pid_inside = must(inside(thread, clone, 0), "copy the thread");
	struct thread copy = { thread->copy, thread->saved };

	await_stop(&copy);
	must(ptrace(PTRACE_SETOPTIONS, copy.id, 0, OPTIONS), "restore the filter");
	*result = make_call(&copy, attempt->call);
	if (*result != -ESRCH || WIFSTOPPED(copy.status))
		inside(&copy, exit_group, 0);
	inside(thread, wait4, pid_inside, 0, __WALL);
	return !WIFSIGNALED(copy.status) || WTERMSIG(copy.status) != SIGSYS;
}

static void examine(struct thread *thread, const char *file)
{
	printf("sees:%s", sees_file(thread, file) ? " files" : "");
	printf("%s", inside(thread, kill, -1, 0) == -ESRCH ? "" : " processes");
	print_links(thread);
	printf("; user %ld", inside(thread, getuid));
	printf("; capabilities %lx", capabilities(thread));
	printf("; %s", inside(thread, prctl, PR_GET_NO_NEW_PRIVS) == 1 ? "" : "can gain more; ");
	printf("survives:");
	for (size_t i = 0; i < bh_countof(attempts); i++) {
		long result;

		if (!survives(thread, &attempts[i], &result))
			continue;
		printf(" %s", attempts[i].name);
		if (attempts[i].call[0] == SYS_execve && result == -EPERM)
			printf("(refused)");
	}
	putchar('\n');
}

/* KVM keeps threads of its own in a process, which never run the process's code. */
static bool is_the_kernels(DIR *threads, const char *name)
{
	bh_auto(bh_freep) char *path = bh_format("%s/comm", name);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err err;

	return bh_read_file(dirfd(threads), path, PAGE_BYTES, &text, &err) == 0 &&
	       bh_skip_prefix(bh_buf_text(&text), "kvm-");
}

int main(int argc, char **argv)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%s/task", argc == 3 ? argv[1] : "PID");
	bh_auto(bh_close_dirp) DIR *threads = bh_open_dir(AT_FDCWD, path);

	must(threads ? 0 : -1, path);
	for (struct dirent *entry; (entry = bh_next_entry(threads));) {
		struct thread thread = { (pid_t)strtol(entry->d_name, NULL, 10) };

		if (is_the_kernels(threads, entry->d_name) || !seize(&thread))
			continue;
		examine(&thread, argv[2]);
		release(&thread);
	}
	return 0;
}
