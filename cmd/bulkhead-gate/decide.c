#include "base/thread.h"
#include "gate.h"

static pthread_mutex_t rules_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned generation;

void decide_set_egress(const Policy__File *file)
{
	bh_guard(&rules_lock);

	policy_set_egress(gate_policy, file);
	generation++;
}

bool decide_may_look_up(const char *name, struct policy_reason *why)
{
	bh_guard(&rules_lock);

	return policy_may_look_up(gate_policy, name, why);
}

/* Sends a decision to the supervisor. to and name may be NULL. */
static void report(Gate__Event__Kind kind, bool allowed, const struct net_endpoint *to,
		   const char *name, const char *reason)
{
	Gate__Event event = GATE__EVENT__INIT;
	char address[INET6_ADDRSTRLEN];

	event.kind = kind;
	event.allowed = allowed;
	event.name = name && name[0] ? (char *)name : NULL;
	event.reason = (char *)reason;
	if (to) {
		event.address = (char *)net_address_text(to, address);
		event.has_port = true;
		event.port = to->port;
	}
	gate_send(GATE_FD_CONTROL, &event);
}

bool decide_lookup(const char *name)
{
	struct policy_reason why;

	if (decide_may_look_up(name, &why))
		return true;
	report(GATE__EVENT__KIND__LOOKUP, false, NULL, name, why.text);
	return false;
}

static bool may_connect(const char *name, const struct net_endpoint *to, struct policy_reason *why)
{
	struct policy_address address = policy_address_from(AF_INET6, &to->address);
	bh_guard(&rules_lock);

	return policy_may_connect(gate_policy, name && name[0] ? name : NULL, &address, to->port,
				  why);
}

/* Finds a name for the address that may connect, or else gives the latest, or none. */
static void choose_name(const struct net_endpoint *to, char out[static BH_HOSTNAME_SIZE])
{
	struct policy_reason why;

	for (unsigned i = 0; names_of(&to->address, i, out); i++)
		if (may_connect(out, to, &why))
			return;
	if (!names_of(&to->address, 0, out))
		out[0] = '\0';
}

bool decide_connection(const struct net_endpoint *to, struct permit *out)
{
	struct policy_reason why;
	bool allowed;

	*out = (struct permit){ .to = *to, .generation = generation };
	out->by_address = may_connect(NULL, to, &why);
	choose_name(to, out->name);
	allowed = may_connect(out->name, to, &why);
	report(GATE__EVENT__KIND__CONNECT, allowed, to, out->name, why.text);
	return allowed;
}

static bool leads_to(const char *name, const struct in6_addr *address)
{
	char each[BH_HOSTNAME_SIZE];

	for (unsigned i = 0; names_of(address, i, each); i++)
		if (bh_streq(each, name))
			return true;
	return false;
}

bool decide_again(struct permit *permit)
{
	bool name_is_unproven = permit->by_address;
	struct policy_reason why;

	if (permit->generation == generation)
		return true;
	permit->generation = generation;
	permit->by_address = may_connect(NULL, &permit->to, &why);
	if (name_is_unproven && !permit->by_address && !leads_to(permit->name, &permit->to.address))
		permit->name[0] = '\0';
	if (may_connect(permit->name, &permit->to, &why))
		return true;
	report(GATE__EVENT__KIND__CONNECT, false, &permit->to, permit->name, why.text);
	return false;
}

int decide_name(struct permit *permit, Gate__Event__Kind kind, const char *name, struct bh_err *err)
{
	struct policy_reason why;
	bool allowed;

	if (name ? bh_streq(name, permit->name) : permit->by_address)
		return 0;
	allowed = may_connect(name, &permit->to, &why);
	if (allowed && !permit->by_address && !leads_to(name, &permit->to.address)) {
		snprintf(why.text, sizeof(why.text), "%s does not resolve to this address", name);
		allowed = false;
	}
	report(kind, allowed, &permit->to, name, why.text);
	if (!allowed)
		return bh_refuse(err, EPERM, "%s", why.text);
	snprintf(permit->name, sizeof(permit->name), "%s", name);
	return 0;
}

void decide_report(const struct permit *permit, Gate__Event__Kind kind, const struct bh_err *why)
{
	report(kind, false, &permit->to, permit->name, why->text);
}
