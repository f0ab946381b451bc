#include "unit.h"
#include "vmm/kvm/x86/acpi.h"
#include "vmm/kvm/x86/aml.h"
#include "vmm/kvm/x86/layout.h"

/* Offsets are those of ACPI 6.5, section 5.2, and owe nothing to the structures under test. */
#define HEADER_SIZE 36

static uint64_t number_at(const uint8_t *data, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, data, size);
	return value;
}

static void assert_sums_to_zero(const uint8_t *data, size_t size)
{
	uint8_t sum = 0;

	while (size--)
		sum += *data++;
	assert_int_equal(sum, 0);
}

static const uint8_t *follow(const struct bh_buf *tables, const uint8_t *pointer,
			     const char *signature)
{
	uint64_t offset = number_at(pointer, 8) - LAYOUT_ACPI_GPA;
	const uint8_t *table;

	assert_in_range(offset, 0, tables->size - HEADER_SIZE);
	table = tables->data + offset;
	assert_memory_equal(table, signature, 4);
	assert_in_range(number_at(table + 4, 4), HEADER_SIZE, tables->size - offset);
	assert_sums_to_zero(table, number_at(table + 4, 4));
	return table;
}

static const uint8_t *listed(const struct bh_buf *tables, size_t index, const char *signature)
{
	return follow(tables, follow(tables, tables->data + 24, "XSDT") + HEADER_SIZE + 8 * index,
		      signature);
}

static void the_root_pointer_leads_to_a_hardware_reduced_machine(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf tables = { 0 };
	const uint8_t *fadt;

	acpi_build(&(struct acpi_machine){ 1, 1, -1 }, &tables);
	assert_memory_equal(tables.data, "RSD PTR ", 8);
	assert_sums_to_zero(tables.data, 20);
	assert_sums_to_zero(tables.data, 36);
	fadt = listed(&tables, 0, "FACP");
	assert_true(number_at(fadt + 112, 4) >> 20 & 1);
	assert_int_equal(number_at(fadt + 116 + 4, 8), LAYOUT_RESET_PORT);
	assert_int_equal(number_at(fadt + 244 + 4, 8), LAYOUT_SLEEP_PORT);
}

static void the_largest_machine_lists_every_cpu_and_fits(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf tables = { 0 };
	const uint8_t *madt;
	unsigned cpus = 0;

	acpi_build(&(struct acpi_machine){ 254, LAYOUT_SLOTS_MAX, 2 }, &tables);
	assert_true(LAYOUT_ACPI_GPA + tables.size <= BH_MIB);
	madt = listed(&tables, 1, "APIC");
	for (const uint8_t *entry = madt + 44; entry < madt + number_at(madt + 4, 4);
	     entry += entry[1])
		if (entry[0] == 0 && entry[4] == 1)
			assert_int_equal(entry[3], cpus++);
	assert_int_equal(cpus, 254);
}

static void a_slot_has_its_own_registers_and_line(void **unused)
{
	/* Memory32Fixed (ReadWrite, 0xd0004fa0, 0x200), Interrupt (Edge, ActiveHigh) { 8 } */
	static const char third[] =
		"\x86\x09\0\x01\xa0\x4f\0\xd0\0\x02\0\0\x89\x06\0\x03\x01\x08\0\0\0\x79";
	bh_auto(bh_buf_free) struct bh_buf tables = { 0 };
	const uint8_t *dsdt;

	acpi_build(&(struct acpi_machine){ 1, 3, -1 }, &tables);
	dsdt = follow(&tables, listed(&tables, 0, "FACP") + 140, "DSDT");
	assert_non_null(memmem(dsdt, number_at(dsdt + 4, 4), third, sizeof(third)));
	assert_null(memmem(dsdt, number_at(dsdt + 4, 4), "VR03", 4));
}

static void a_length_counts_its_own_bytes_at_every_width(void **unused)
{
	for (size_t size = 0; size < 5000; size++) {
		bh_auto(bh_buf_free) struct bh_buf out = { 0 };
		struct bh_buf body = { 0 };
		unsigned extra;

		memset(bh_buf_reserve(&body, size), 0, size);
		bh_buf_commit(&body, size);
		aml_scope(&out, "_SB_", &body);
		extra = out.data[1] >> 6;
		assert_int_equal((out.data[1] & 0x3f) | number_at(out.data + 2, extra) << 4,
				 out.size - 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_root_pointer_leads_to_a_hardware_reduced_machine),
		cmocka_unit_test(the_largest_machine_lists_every_cpu_and_fits),
		cmocka_unit_test(a_slot_has_its_own_registers_and_line),
		cmocka_unit_test(a_length_counts_its_own_bytes_at_every_width),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
