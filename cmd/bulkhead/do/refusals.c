/* Tells the user what the sandbox was refused. A command that has a terminal is not interrupted. */
#include "enforce/refusals.h"

#include "do/plan.h"
#include "named/notices.h"

static int started(struct do_plan *plan, struct bh_err *err)
{
	notices_follow(&plan->visit.link, plan->terminal);
	return 0;
}

static int after(struct do_plan *plan, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf notices = { 0 }, summary = { 0 };

	notices_read_all(&notices);
	if (plan->terminal)
		refusals_sum_up(bh_buf_text(&notices), &summary);
	else
		notices_flush();
	refusals_advise(bh_buf_text(&notices), &summary);
	fputs(bh_buf_text(&summary), stderr);
	return 0;
}

const struct do_step do_refusals_step = { .started = started, .after = after };
