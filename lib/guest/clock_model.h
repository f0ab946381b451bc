/*
 * Works out on the host how far a guest's wall clock may have strayed, so that the guest is woken
 * only when that nears 50 ms. The guest's readings are hostile, and can spoil only its own clock.
 */
#pragma once

#include "protocol/clock.pb-c.h"

#include "base/macro.h"

/* The host's clocks at one moment. */
struct host_time {
	int64_t raw_ns, monotonic_ns, boot_ns, real_ns;
};

/* The guest's raw clock read guest_ns within error_ns of that moment. */
struct clock_sample {
	struct host_time host;
	int64_t guest_ns;
	int64_t error_ns;
};

/* A rate is by how much of itself one clock outruns another: 1e-6 is one part in a million. */
struct clock_model {
	struct host_time looked; /* when host_rate was last measured */
	double host_rate;	 /* of the host's wall clock over its raw one */
	int look_again_ms;

	struct clock_sample set; /* by which the guest's clock was last set */
	double set_rate;	 /* host_rate then */

	bool anchored;
	struct clock_sample anchor; /* the first since which the guest's raw clock has run evenly */
	double skew;		    /* of the guest's raw clock over the host's */
	double skew_error;
};

/* Begins with a guest whose clock was set to the host's, to within error_ns. */
struct clock_model clock_model_new(struct host_time now, int64_t error_ns);

/* Whether the guest's clock has to be set. Ask again after look_again_ms, and after a step. */
bool clock_model_is_due(struct clock_model *model, struct host_time now);

/* Learns from a new sample, and returns what the guest is to be told. */
Clock__Setting clock_model_update(struct clock_model *model, const struct clock_sample *sample);

/* The rate of the guest's raw clock over the host's between two samples, give or take *error. */
double clock_skew(const struct clock_sample *first, const struct clock_sample *last, double *error);
