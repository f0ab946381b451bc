#include <fcntl.h>
#include <linux/serial_reg.h>

#include "unit.h"
#include "vmm/kvm/serial.h"

static struct serial serial;
static unsigned interrupts;
static int fds[2];

static void count_interrupt(struct serial *unused)
{
	interrupts++;
}

static int set_up(void **unused)
{
	int result = pipe2(fds, O_NONBLOCK);

	serial = (struct serial){ fds[1], count_interrupt, PTHREAD_MUTEX_INITIALIZER };
	interrupts = 0;
	return result;
}

static int tear_down(void **unused)
{
	return close(fds[0]) | close(fds[1]);
}

static void print(const char *text)
{
	while (*text)
		serial_write(&serial, UART_TX, *text++);
}

static const char *output(void)
{
	static char text[2048];
	ssize_t size = read(fds[0], text, sizeof(text) - 1);

	text[bh_max(size, 0)] = '\0';
	return text;
}

static void text_leaves_by_lines(void **unused)
{
	print("one\r\ntw");
	assert_string_equal(output(), "one\n");
	serial_write(&serial, UART_LCR, UART_LCR_DLAB);
	print("\1");
	serial_write(&serial, UART_LCR, 0);
	print("o");
	serial_flush(&serial);
	assert_string_equal(output(), "two");
}

static void a_line_without_end_is_not_held(void **unused)
{
	for (int i = 0; i < 1000; i++)
		print("x");
	assert_int_equal(strlen(output()), 1000 / sizeof(serial.line) * sizeof(serial.line));
}

static void an_empty_transmitter_interrupts_once_for_each_reading(void **unused)
{
	print("a");
	assert_int_equal(serial_read(&serial, UART_IIR), UART_IIR_NO_INT);
	serial_write(&serial, UART_IER, UART_IER_THRI);
	print("bc");
	assert_int_equal(interrupts, 1);
	assert_int_equal(serial_read(&serial, UART_IIR), UART_IIR_THRI);
	assert_int_equal(serial_read(&serial, UART_IIR), UART_IIR_NO_INT);
	print("d");
	assert_int_equal(interrupts, 2);
}

#define serial_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		serial_test(text_leaves_by_lines),
		serial_test(a_line_without_end_is_not_held),
		serial_test(an_empty_transmitter_interrupts_once_for_each_reading),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
