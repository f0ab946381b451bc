#include "vmm/kvm/serial.h"

#include <linux/serial_reg.h>

#include "base/fd.h"
#include "base/thread.h"

#define IIR_FIFO_ENABLED 0xc0

static void flush_line(struct serial *serial)
{
	/* With nobody left to read the log, the guest still runs. */
	(void)bh_write_all(serial->out_fd, serial->line, serial->line_size);
	serial->line_size = 0;
}

/* Bytes leave at once, so the transmitter is empty again after each. */
static void announce_empty(struct serial *serial)
{
	struct serial_registers *r = &serial->registers;

	if (!(r->ier & UART_IER_THRI)) {
		r->empty_pending = false;
	} else if (!r->empty_pending) {
		r->empty_pending = true;
		serial->interrupt(serial);
	}
}

static void transmit(struct serial *serial, uint8_t byte)
{
	if (byte != '\r' && !(serial->registers.mcr & UART_MCR_LOOP))
		serial->line[serial->line_size++] = (char)byte;
	if (byte == '\n' || serial->line_size == sizeof(serial->line))
		flush_line(serial);
	announce_empty(serial);
}

static uint8_t identify_interrupt(struct serial_registers *r)
{
	uint8_t cause = r->empty_pending ? UART_IIR_THRI : UART_IIR_NO_INT;

	r->empty_pending = false;
	return cause | (r->fcr & UART_FCR_ENABLE_FIFO ? IIR_FIFO_ENABLED : 0);
}

static uint8_t modem_status(const struct serial_registers *r)
{
	if (!(r->mcr & UART_MCR_LOOP))
		return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
	return (r->mcr & UART_MCR_DTR ? UART_MSR_DSR : 0) |
	       (r->mcr & UART_MCR_RTS ? UART_MSR_CTS : 0) |
	       (r->mcr & UART_MCR_OUT1 ? UART_MSR_RI : 0) |
	       (r->mcr & UART_MCR_OUT2 ? UART_MSR_DCD : 0);
}

uint8_t serial_read(struct serial *serial, unsigned offset)
{
	bh_guard(&serial->mutex);
	struct serial_registers *r = &serial->registers;

	if (offset <= UART_DLM && (r->lcr & UART_LCR_DLAB))
		return r->divisor[offset];
	switch (offset) {
	case UART_IER:
		return r->ier;
	case UART_IIR:
		return identify_interrupt(r);
	case UART_LCR:
		return r->lcr;
	case UART_MCR:
		return r->mcr;
	case UART_LSR:
		return UART_LSR_TEMT | UART_LSR_THRE;
	case UART_MSR:
		return modem_status(r);
	case UART_SCR:
		return r->scratch;
	default:
		return 0;
	}
}

void serial_write(struct serial *serial, unsigned offset, uint8_t value)
{
	bh_guard(&serial->mutex);
	struct serial_registers *r = &serial->registers;

	if (offset <= UART_DLM && (r->lcr & UART_LCR_DLAB)) {
		r->divisor[offset] = value;
		return;
	}
	switch (offset) {
	case UART_TX:
		transmit(serial, value);
		break;
	case UART_IER:
		r->ier = value & 0x0f;
		announce_empty(serial);
		break;
	case UART_FCR:
		r->fcr = value;
		break;
	case UART_LCR:
		r->lcr = value;
		break;
	case UART_MCR:
		r->mcr = value;
		break;
	case UART_SCR:
		r->scratch = value;
		break;
	default:
		break;
	}
}

void serial_flush(struct serial *serial)
{
	bh_guard(&serial->mutex);

	flush_line(serial);
}
