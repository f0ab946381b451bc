/* The answers of the control API, made from the broker's replies. */
#pragma once

#include "exchange.h"

typedef void presenter(struct answer *answer, const Serve__Call *call, const void *reply);

presenter present_nothing, present_health;
presenter present_created, present_connected, present_detail, present_sandboxes, present_forks;
presenter present_metrics, present_snapshot, present_snapshots, present_template, present_counts;

/* Counts an answer of any kind, for present_counts. */
void present_count_answer(unsigned status);
