#include "vmm/kvm/x86/aml.h"

enum {
	OP_NAME = 0x08,
	OP_BYTE = 0x0a,
	OP_WORD = 0x0b,
	OP_STRING = 0x0d,
	OP_SCOPE = 0x10,
	OP_BUFFER = 0x11,
	OP_PACKAGE = 0x12,
	OP_METHOD = 0x14,
	OP_EXTENDED = 0x5b,
	OP_STORE = 0x70,
	OP_DEVICE = 0x82,
	OP_NOTIFY = 0x86,
	OP_RETURN = 0xa4,

	RESOURCE_PORTS = 0x47,
	RESOURCE_END = 0x79,
	RESOURCE_MEMORY = 0x86,
	RESOURCE_INTERRUPT = 0x89,
};

#define NAME_SIZE 4

#define emit(out, ...)                                       \
	bh_buf_append(out, (const uint8_t[]){ __VA_ARGS__ }, \
		      sizeof((const uint8_t[]){ __VA_ARGS__ }))
#define LE16(value) (uint8_t)(value), (uint8_t)((value) >> 8)
#define LE32(value) LE16(value), LE16((value) >> 16)

/* Emits a PkgLength, which counts its own bytes too. */
static void emit_length(struct bh_buf *out, size_t size)
{
	if (size + 1 < 1 << 6)
		emit(out, size + 1);
	else if (size + 2 < 1 << 12)
		emit(out, 0x40 | ((size + 2) & 0x0f), (size + 2) >> 4);
	else
		emit(out, 0x80 | ((size + 3) & 0x0f), LE16((size + 3) >> 4));
}

static void emit_name(struct bh_buf *out, const char *name)
{
	emit(out, OP_NAME);
	bh_buf_append(out, name, NAME_SIZE);
}

static void emit_block(struct bh_buf *out, const void *head, size_t head_size, struct bh_buf *body)
{
	emit_length(out, head_size + body->size);
	bh_buf_append(out, head, head_size);
	bh_buf_append(out, body->data, body->size);
	bh_buf_free(body);
}

void aml_name_byte(struct bh_buf *out, const char *name, uint8_t value)
{
	emit_name(out, name);
	emit(out, OP_BYTE, value);
}

void aml_name_string(struct bh_buf *out, const char *name, const char *value)
{
	emit_name(out, name);
	emit(out, OP_STRING);
	bh_buf_append(out, value, strlen(value) + 1);
}

void aml_name_package(struct bh_buf *out, const char *name, uint8_t only_element)
{
	emit_name(out, name);
	emit(out, OP_PACKAGE);
	emit_length(out, 3);
	emit(out, 1, OP_BYTE, only_element);
}

void aml_method(struct bh_buf *out, const char *name, unsigned arguments, struct bh_buf *body)
{
	uint8_t head[NAME_SIZE + 1] = { [NAME_SIZE] = arguments };

	memcpy(head, name, NAME_SIZE);
	emit(out, OP_METHOD);
	emit_block(out, head, sizeof(head), body);
}

void aml_scope(struct bh_buf *out, const char *name, struct bh_buf *body)
{
	emit(out, OP_SCOPE);
	emit_block(out, name, NAME_SIZE, body);
}

void aml_device(struct bh_buf *out, const char *name, struct bh_buf *body)
{
	emit(out, OP_EXTENDED, OP_DEVICE);
	emit_block(out, name, NAME_SIZE, body);
}

void aml_name_resources(struct bh_buf *out, const char *name, struct bh_buf *resources)
{
	emit(resources, RESOURCE_END, 0);
	emit_name(out, name);
	emit(out, OP_BUFFER);
	emit_block(out, (const uint8_t[]){ OP_WORD, LE16(resources->size) }, 3, resources);
}

void aml_return(struct bh_buf *out, const char *name)
{
	emit(out, OP_RETURN);
	bh_buf_append(out, name, NAME_SIZE);
}

void aml_store(struct bh_buf *out, uint8_t value, const char *name)
{
	emit(out, OP_STORE, OP_BYTE, value);
	bh_buf_append(out, name, NAME_SIZE);
}

void aml_notify(struct bh_buf *out, const char *device, uint8_t event)
{
	emit(out, OP_NOTIFY);
	bh_buf_append(out, device, NAME_SIZE);
	emit(out, OP_BYTE, event);
}

void aml_resource_memory(struct bh_buf *out, uint32_t gpa, uint32_t size)
{
	const uint8_t writable = 1;

	emit(out, RESOURCE_MEMORY, LE16(9), writable, LE32(gpa), LE32(size));
}

void aml_resource_ports(struct bh_buf *out, uint16_t port, uint8_t count)
{
	const uint8_t decodes_16_bits = 1, alignment = 1;

	emit(out, RESOURCE_PORTS, decodes_16_bits, LE16(port), LE16(port), alignment, count);
}

void aml_resource_interrupt(struct bh_buf *out, uint32_t line)
{
	const uint8_t consumer = 1, edge = 2, count = 1;

	emit(out, RESOURCE_INTERRUPT, LE16(6), consumer | edge, count, LE32(line));
}
