/* The little of ACPI's bytecode that describes our devices (ACPI 6.5, sections 6.4 and 20.2). */
#pragma once

#include "base/buffer.h"

/* Names have four characters. */
void aml_name_byte(struct bh_buf *out, const char *name, uint8_t value);
void aml_name_string(struct bh_buf *out, const char *name, const char *value);
void aml_name_package(struct bh_buf *out, const char *name, uint8_t only_element);

/* These four wrap a body, and empty it. */
void aml_method(struct bh_buf *out, const char *name, unsigned arguments, struct bh_buf *body);
void aml_scope(struct bh_buf *out, const char *name, struct bh_buf *body);
void aml_device(struct bh_buf *out, const char *name, struct bh_buf *body);
void aml_name_resources(struct bh_buf *out, const char *name, struct bh_buf *resources);

/* These emit a method's statements. */
void aml_return(struct bh_buf *out, const char *name);
void aml_store(struct bh_buf *out, uint8_t value, const char *name);
void aml_notify(struct bh_buf *out, const char *device, uint8_t event);

void aml_resource_memory(struct bh_buf *out, uint32_t gpa, uint32_t size);
void aml_resource_ports(struct bh_buf *out, uint16_t port, uint8_t count);
/* Emits an interrupt that is edge-triggered, active high and not shared. */
void aml_resource_interrupt(struct bh_buf *out, uint32_t line);
