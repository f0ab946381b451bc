/* Keeps what the test has asked of each call, and what each call has brought. */
#include "unit.h"

#include <utlist.h>

#include "base/alloc.h"
#include "base/message.h"
#include "fake/internal.h"

#define PATIENCE_S 60

enum hold {
	HOLD_NONE,
	HOLD_CALL,
	HOLD_ANSWER
};

struct rule {
	const char *call;
	enum hold hold;
	struct bh_err failure;
	struct fake_override override;
	unsigned count, held;
	void *last_request;
	struct rule *next;
};

pthread_mutex_t fake_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct rule *rules;

void fake_announce(void)
{
	pthread_cond_broadcast(&changed);
}

void fake_wait(void)
{
	pthread_cond_wait(&changed, &fake_lock);
}

/* It goes by the wall clock, which fake_skip_time does not move. */
void fake_wait_for(const char *what)
{
	struct timespec limit = { .tv_sec = time(NULL) + PATIENCE_S };

	if (pthread_cond_timedwait(&changed, &fake_lock, &limit) == 0)
		return;
	pthread_mutex_unlock(&fake_lock);
	fail_msg("waited in vain for %s", what);
}

static struct rule *rule_for(const char *call)
{
	struct rule *rule;

	LL_FOREACH(rules, rule)
		if (bh_streq(rule->call, call))
			return rule;
	rule = bh_new(struct rule);
	rule->call = call;
	LL_PREPEND(rules, rule);
	return rule;
}

static void hold(struct rule *rule, enum hold moment)
{
	rule->held++;
	fake_announce();
	while (rule->hold == moment && !script_is_over())
		fake_wait();
	rule->held--;
}

int script_begin(const char *call, const void *request, struct fake_override *override,
		 struct bh_err *err)
{
	struct rule *rule = rule_for(call);

	rule->count++;
	bh_message_free(rule->last_request);
	rule->last_request = bh_message_copy(request);
	hold(rule, HOLD_CALL);
	if (rule->failure.code) {
		*err = rule->failure;
		rule->failure.code = 0;
		return bh_err_result(err);
	}
	if (override) {
		*override = rule->override;
		rule->override = (struct fake_override){ 0 };
	}
	return 0;
}

void script_end(const char *call)
{
	hold(rule_for(call), HOLD_ANSWER);
}

static void set_hold(const char *call, enum hold moment)
{
	bh_guard(&fake_lock);

	rule_for(call)->hold = moment;
	fake_announce();
}

void fake_hold(const char *call)
{
	set_hold(call, HOLD_CALL);
}

void fake_hold_answer(const char *call)
{
	set_hold(call, HOLD_ANSWER);
}

void fake_release(const char *call)
{
	set_hold(call, HOLD_NONE);
}

void fake_await_held(const char *call, unsigned count)
{
	bh_guard(&fake_lock);

	while (rule_for(call)->held < count)
		fake_wait_for(call);
}

void fake_fail(const char *call, int code, const char *text)
{
	bh_guard(&fake_lock);

	bh_err_set(&rule_for(call)->failure, code, false, "%s", text);
}

void fake_lie(const char *call, const void *reply)
{
	bh_guard(&fake_lock);

	rule_for(call)->override = (struct fake_override){ true, bh_message_copy(reply) };
}

unsigned fake_count(const char *call)
{
	bh_guard(&fake_lock);

	return rule_for(call)->count;
}

void fake_await_count(const char *call, unsigned count)
{
	bh_guard(&fake_lock);

	while (rule_for(call)->count < count)
		fake_wait_for(call);
}

void *fake_last_request(const char *call)
{
	bh_guard(&fake_lock);

	return bh_message_copy(rule_for(call)->last_request);
}

/* The rules stay in their list, since a held call still points to its own. */
void fake_reset(void)
{
	bh_guard(&fake_lock);
	struct rule *rule;

	LL_FOREACH(rules, rule) {
		bh_message_free(rule->override.reply);
		bh_message_free(rule->last_request);
		*rule = (struct rule){ rule->call, .held = rule->held, .next = rule->next };
	}
	fake_vm_reset();
	fake_time_reset();
	fake_announce();
}
