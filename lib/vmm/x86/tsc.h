/* The host's time-stamp counter, which an emulated guest reads as its own. */
#pragma once

#include "base/macro.h"

/* Measures its rate, to a few parts in a million however busy the host is. It takes 20 ms. */
uint64_t tsc_measure_khz(void);
