/* What every unit test includes: cmocka, after the headers that it assumes. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define assert_contains(text, part)                                      \
	do {                                                             \
		if (!strstr((text), (part)))                             \
			fail_msg("\"%s\" lacks \"%s\"", (text), (part)); \
	} while (0)

/* Asserts that a call succeeds. It must leave its error in a variable named err. */
#define assert_works(call) assert_string_equal((call) < 0 ? err.text : "", "")
