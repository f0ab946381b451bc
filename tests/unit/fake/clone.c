/*
 * Keeps clone(2) from ThreadSanitizer, which takes it for a fork. The child of bh_spawn shares our
 * memory, so what the sanitizer does for a new process would happen to this one.
 */

int __clone(int (*child)(void *), void *stack, int flags, void *argument, ...);
int __wrap_clone(int (*child)(void *), void *stack, int flags, void *argument, int *pidfd);

/* The sanitizer defines these. Without it they are NULL. */
void __tsan_ignore_thread_begin(void) __attribute__((weak));
void __tsan_ignore_thread_end(void) __attribute__((weak));

/* The child closes and copies descriptors of its own, which must not count as ours. */
int __wrap_clone(int (*child)(void *), void *stack, int flags, void *argument, int *pidfd)
{
	int pid;

	if (__tsan_ignore_thread_begin)
		__tsan_ignore_thread_begin();
	pid = __clone(child, stack, flags, argument, pidfd);
	if (__tsan_ignore_thread_end)
		__tsan_ignore_thread_end();
	return pid;
}
