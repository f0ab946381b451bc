/*
 * clock tell          answers each line with the wall time and the monotonic time, in microseconds
 * clock step SECONDS  moves the wall clock
 * clock tick LENGTH   sets its rate; 10000 is true
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timex.h>
#include <time.h>

static long read_us(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int main(int argc, char **argv)
{
	long value = argc > 2 ? strtol(argv[2], NULL, 10) : 0;

	if (strcmp(argv[1], "step") == 0)
		return adjtimex(&(struct timex){ .modes = ADJ_SETOFFSET, .time.tv_sec = value }) <
		       0;
	if (strcmp(argv[1], "tick") == 0)
		return adjtimex(&(struct timex){ .modes = ADJ_TICK, .tick = value }) < 0;
	while (getchar() == '\n') {
		printf("%ld %ld\n", read_us(CLOCK_REALTIME), read_us(CLOCK_MONOTONIC));
		fflush(stdout);
	}
	return 0;
}
