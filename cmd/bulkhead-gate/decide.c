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

static bool may_look_up_service(const char *name, const char *host, struct policy_reason *why)
{
	bh_guard(&rules_lock);

	return policy_may_look_up_service(gate_policy, name, host, why);
}

bool decide_lookup(const char *name, const char *host)
{
	struct policy_reason why;

	if (may_look_up_service(name, host, &why))
		return true;
	report(GATE__EVENT__KIND__LOOKUP, false, NULL, name, why.text);
	return false;
}

static bool may_connect(const char *name, const struct permit *permit, struct policy_reason *why)
{
	struct policy_address address = policy_address_from(AF_INET6, &permit->to.address);
	bh_guard(&rules_lock);

	if (permit->is_unresolved)
		return policy_may_connect_unresolved(gate_policy, name ?: "", permit->to.port, why);
	return policy_may_connect(gate_policy, name && name[0] ? name : NULL, &address,
				  permit->to.port, why);
}

/* Finds a name for the address that may connect, or else gives the latest, or none. */
static void choose_name(struct permit *permit)
{
	struct policy_reason why;

	for (unsigned i = 0; names_of(&permit->to.address, i, permit->name); i++)
		if (may_connect(permit->name, permit, &why))
			return;
	if (!names_of(&permit->to.address, 0, permit->name))
		permit->name[0] = '\0';
}

/*
 * A connection to localhost comes here if nothing in the guest listens. Unless a rule asks for the
 * host's loopback, the program wanted its own server, and opening the host's would be bad advice.
 */
static bool is_closed_port(const struct net_endpoint *to, const struct policy_reason *why)
{
	struct policy_address address = policy_address_from(AF_INET6, &to->address);
	struct net_endpoint reached =
		net_endpoint_make(AF_INET6, policy_address_reached(&address).bytes, to->port);

	return why->by_default && net_endpoint_is_loopback(&reached);
}

bool decide_connection(const struct net_endpoint *to, struct permit *out)
{
	struct policy_reason why;
	bool allowed;

	*out = (struct permit){ .to = *to, .generation = generation };
	out->is_unresolved = names_is_placeholder(&to->address);
	out->by_address = may_connect(NULL, out, &why);
	choose_name(out);
	allowed = may_connect(out->name, out, &why);
	if (is_closed_port(to, &why))
		report(GATE__EVENT__KIND__CLOSED_PORT, false, to, NULL,
		       "nothing in the sandbox listens on this port");
	else
		report(GATE__EVENT__KIND__CONNECT, allowed, to, out->name, why.text);
	return allowed;
}

bool decide_again(struct permit *permit)
{
	bool name_is_unproven = permit->by_address;
	struct policy_reason why;

	if (permit->generation == generation)
		return true;
	permit->generation = generation;
	permit->by_address = may_connect(NULL, permit, &why);
	if (name_is_unproven && !permit->by_address &&
	    !names_lead_to(permit->name, &permit->to.address))
		permit->name[0] = '\0';
	if (may_connect(permit->name, permit, &why))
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
	allowed = may_connect(name, permit, &why);
	if (allowed && !permit->by_address && !names_lead_to(name, &permit->to.address)) {
		snprintf(why.text, sizeof(why.text), "%s does not resolve to this address", name);
		allowed = false;
	}
	report(kind, allowed, &permit->to, name, why.text);
	if (!allowed)
		return bh_refuse(err, EPERM, "%s", why.text);
	snprintf(permit->name, sizeof(permit->name), "%s", name);
	return 0;
}

bool decide_may_pass_name(const char *name, uint16_t port)
{
	struct policy_reason why;
	bh_guard(&rules_lock);

	return policy_may_connect_unresolved(gate_policy, name, port, &why);
}

Policy__HostHeaders *decide_headers(const char *name, uint16_t port)
{
	bh_guard(&rules_lock);

	return policy_headers(gate_policy, name, port);
}

void decide_report(const struct permit *permit, Gate__Event__Kind kind, const struct bh_err *why)
{
	report(kind, false, &permit->to, permit->name, why->text);
}
