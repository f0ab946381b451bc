#include "net/nftables.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/alloc.h"
#include "net/endpoint.h"

#define BIT NETLINK_BIT
#define TYPE(name) (NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_##name)
#define HEADER_SIZE sizeof(struct nfgenmsg)

/* Every kind of message has the name of its table in its first attribute. */
#define ATTRIBUTE_TABLE 1

/* Room for the attributes that we add to a copy. */
#define SPARE_SIZE 64

struct ruleset {
	struct bh_buf tables, chains, objects, flowtables, sets, rules;
};

static void ruleset_free(struct ruleset *all)
{
	bh_buf_free(&all->tables);
	bh_buf_free(&all->chains);
	bh_buf_free(&all->objects);
	bh_buf_free(&all->flowtables);
	bh_buf_free(&all->sets);
	bh_buf_free(&all->rules);
}

static const struct nlattr *attribute_of(const struct nlmsghdr *message, uint16_t type)
{
	return netlink_attribute(message, HEADER_SIZE, type);
}

static uint32_t number_in(const struct nlattr *attribute, uint32_t otherwise)
{
	return attribute ? ntohl(mnl_attr_get_u32(attribute)) : otherwise;
}

static uint8_t family_of(const struct nlmsghdr *message)
{
	return ((const struct nfgenmsg *)mnl_nlmsg_get_payload(message))->nfgen_family;
}

static bool mentions(const struct nlmsghdr *message, const char *name)
{
	return memmem(message, message->nlmsg_len, name, strlen(name) + 1) != NULL;
}

/* Says whether a message is of something in a table that is to be copied. */
static bool is_wanted(const struct nlmsghdr *message, const struct nlmsghdr *table)
{
	return family_of(message) == family_of(table) &&
	       bh_streq(mnl_attr_get_str(attribute_of(message, ATTRIBUTE_TABLE)),
			mnl_attr_get_str(attribute_of(table, ATTRIBUTE_TABLE))) &&
	       !mentions(message, "DOCKER_OUTPUT") && !mentions(message, "DOCKER_POSTROUTING") &&
	       !mentions(message, "docker-dns");
}

static bool has_effect(const struct ruleset *all, const struct nlmsghdr *table)
{
	netlink_for_each(rule, &all->rules)
		if (is_wanted(rule, table))
			return true;
	netlink_for_each(chain, &all->chains)
		if (is_wanted(chain, table) &&
		    number_in(attribute_of(chain, NFTA_CHAIN_POLICY), NF_ACCEPT) == NF_DROP)
			return true;
	return false;
}

/* Starts a request that copies these attributes of a dumped message. Commit it afterwards. */
static struct nlmsghdr *begin_copy(struct bh_buf *out, const struct nlmsghdr *dumped,
				   uint64_t wanted)
{
	size_t size = dumped->nlmsg_len + SPARE_SIZE;
	struct nlmsghdr *request = mnl_nlmsg_put_header(memset(bh_buf_reserve(out, size), 0, size));

	request->nlmsg_type = dumped->nlmsg_type;
	request->nlmsg_flags = NLM_F_REQUEST | NLM_F_CREATE;
	((struct nfgenmsg *)mnl_nlmsg_put_extra_header(request, HEADER_SIZE))->nfgen_family =
		family_of(dumped);
	netlink_copy_attributes(request, dumped, HEADER_SIZE, wanted);
	return request;
}

static void copy_each(struct bh_buf *out, const struct bh_buf *dumped, const struct nlmsghdr *table,
		      uint64_t left_out)
{
	netlink_for_each(message, dumped)
		if (is_wanted(message, table))
			bh_buf_commit(out, begin_copy(out, message, ~left_out)->nlmsg_len);
}

/* Its other flags tie it to the process that made it. */
static void copy_table(struct bh_buf *out, struct bh_buf *removal, const struct nlmsghdr *table)
{
	struct nlmsghdr *request =
		begin_copy(out, table, BIT(NFTA_TABLE_NAME) | BIT(NFTA_TABLE_USERDATA));

	mnl_attr_put_u32(
		request, NFTA_TABLE_FLAGS,
		htonl(number_in(attribute_of(table, NFTA_TABLE_FLAGS), 0) & NFT_TABLE_F_DORMANT));
	bh_buf_commit(out, request->nlmsg_len);
	bh_buf_commit(removal, begin_copy(removal, table, BIT(NFTA_TABLE_NAME))->nlmsg_len);
	request = begin_copy(removal, table, BIT(NFTA_TABLE_NAME));
	request->nlmsg_type = TYPE(DELTABLE);
	request->nlmsg_flags = NLM_F_REQUEST;
	bh_buf_commit(removal, request->nlmsg_len);
}

static int copy_set(struct mnl_socket *netfilter, struct bh_buf *out, const struct nlmsghdr *set,
		    const struct nlmsghdr *table)
{
	/* Later kernels report more than they take. */
	uint64_t wanted =
		(BIT(NFTA_SET_EXPRESSIONS + 1) - 1) & ~(BIT(NFTA_SET_HANDLE) | BIT(NFTA_SET_PAD));
	bh_auto(bh_buf_free) struct bh_buf query = { 0 }, elements = { 0 };
	struct nlmsghdr *request = begin_copy(out, set, wanted);
	int result;

	mnl_attr_put_u32(request, NFTA_SET_ID, htonl((uint32_t)out->size));
	bh_buf_commit(out, request->nlmsg_len);
	/* A list of elements names its table and its set as a set does. */
	request = begin_copy(&query, set,
			     BIT(NFTA_SET_ELEM_LIST_TABLE) | BIT(NFTA_SET_ELEM_LIST_SET));
	request->nlmsg_type = TYPE(GETSETELEM);
	request->nlmsg_flags = 0;
	result = netlink_dump_request(netfilter, request, &elements);
	copy_each(out, &elements, table, 0);
	return result;
}

static bool loads_protocol(const struct nlattr *expression, uint8_t family)
{
	const struct nlattr *data = netlink_nested(expression, NFTA_EXPR_DATA);
	const char *name = netlink_nested_text(expression, NFTA_EXPR_NAME);
	size_t offset = family == NFPROTO_IPV6 ? offsetof(struct ip6_hdr, ip6_nxt)
					       : offsetof(struct iphdr, protocol);

	if (bh_streq(name, "meta"))
		return number_in(netlink_nested(data, NFTA_META_KEY), 0) == NFT_META_L4PROTO;
	return bh_streq(name, "payload") &&
	       number_in(netlink_nested(data, NFTA_PAYLOAD_BASE), 0) ==
		       NFT_PAYLOAD_NETWORK_HEADER &&
	       number_in(netlink_nested(data, NFTA_PAYLOAD_OFFSET), 0) == offset;
}

/*
 * iptables's extensions must be told which protocol their rule tests for. A dump leaves that out.
 */
static void add_protocol(struct nlmsghdr *request, const struct nlmsghdr *rule)
{
	const struct nlattr *expressions = attribute_of(rule, NFTA_RULE_EXPRESSIONS), *expression;
	bool loaded = false;

	if (!expressions)
		return;
	mnl_attr_for_each_nested(expression, expressions) {
		const struct nlattr *data = netlink_nested(expression, NFTA_EXPR_DATA);
		const struct nlattr *value =
			loaded && bh_streq(netlink_nested_text(expression, NFTA_EXPR_NAME), "cmp")
				? netlink_nested(netlink_nested(data, NFTA_CMP_DATA),
						 NFTA_DATA_VALUE)
				: NULL;
		struct nlattr *nest;

		loaded = loads_protocol(expression, family_of(rule));
		if (!value)
			continue;
		nest = mnl_attr_nest_start(request, NFTA_RULE_COMPAT);
		mnl_attr_put_u32(request, NFTA_RULE_COMPAT_PROTO, htonl(mnl_attr_get_u8(value)));
		mnl_attr_put_u32(request, NFTA_RULE_COMPAT_FLAGS,
				 htonl(number_in(netlink_nested(data, NFTA_CMP_OP), 0) == NFT_CMP_EQ
					       ? 0
					       : NFT_RULE_COMPAT_F_INV));
		mnl_attr_nest_end(request, nest);
		return;
	}
}

static void copy_rule(struct bh_buf *out, const struct nlmsghdr *rule)
{
	struct nlmsghdr *request =
		begin_copy(out, rule,
			   BIT(NFTA_RULE_TABLE) | BIT(NFTA_RULE_CHAIN) |
				   BIT(NFTA_RULE_EXPRESSIONS) | BIT(NFTA_RULE_USERDATA));

	request->nlmsg_flags |= NLM_F_APPEND;
	add_protocol(request, rule);
	bh_buf_commit(out, request->nlmsg_len);
}

static int copy_contents(struct mnl_socket *netfilter, const struct ruleset *all,
			 const struct nlmsghdr *table, struct bh_buf *out)
{
	int result = 0;

	copy_each(out, &all->chains, table,
		  BIT(NFTA_CHAIN_HANDLE) | BIT(NFTA_CHAIN_USE) | BIT(NFTA_CHAIN_COUNTERS) |
			  BIT(NFTA_CHAIN_PAD));
	copy_each(out, &all->objects, table,
		  BIT(NFTA_OBJ_HANDLE) | BIT(NFTA_OBJ_USE) | BIT(NFTA_OBJ_PAD));
	copy_each(out, &all->flowtables, table,
		  BIT(NFTA_FLOWTABLE_HANDLE) | BIT(NFTA_FLOWTABLE_USE) | BIT(NFTA_FLOWTABLE_PAD));
	netlink_for_each(set, &all->sets)
		if (is_wanted(set, table))
			result = result ?: copy_set(netfilter, out, set, table);
	netlink_for_each(rule, &all->rules)
		if (is_wanted(rule, table))
			copy_rule(out, rule);
	return result;
}

static int dump(struct mnl_socket *netfilter, uint16_t type, struct bh_buf *out)
{
	return netlink_dump(netfilter, type, &(struct nfgenmsg){ NFPROTO_UNSPEC }, HEADER_SIZE,
			    out);
}

int net_nftables_read(struct mnl_socket *netfilter, struct bh_buf *out, struct bh_buf *removal,
		      struct bh_err *err)
{
	bh_auto(ruleset_free) struct ruleset all = { 0 };
	int result = dump(netfilter, TYPE(GETTABLE), &all.tables);

	if (result == -EINVAL ||
	    (result == 0 && all.tables.size == 0)) /* the first: a kernel without nftables */
		return 0;
	result = result ?: dump(netfilter, TYPE(GETCHAIN), &all.chains);
	result = result ?: dump(netfilter, TYPE(GETOBJ), &all.objects);
	result = result ?: dump(netfilter, TYPE(GETFLOWTABLE), &all.flowtables);
	result = result ?: dump(netfilter, TYPE(GETSET), &all.sets);
	result = result ?: dump(netfilter, TYPE(GETRULE), &all.rules);
	netlink_for_each(table, &all.tables) {
		if (result < 0 || !has_effect(&all, table))
			continue;
		copy_table(out, removal, table);
		result = copy_contents(netfilter, &all, table, out);
	}
	return result < 0 ? bh_fail(err, -result, "read the nftables") : 0;
}

static void append_boundary(struct bh_buf *batch, uint16_t type)
{
	const struct nfgenmsg header = { .res_id = htons(NFNL_SUBSYS_NFTABLES) };
	struct netlink_message message;

	netlink_begin(&message, type, NLM_F_REQUEST, &header, sizeof(header));
	bh_buf_append(batch, &message, message.header.nlmsg_len);
}

/* The kernel has dealt with a batch when the send returns, and answers only with errors. */
int net_nftables_apply(const void *requests, size_t size, struct bh_err *err)
{
	bh_auto(netlink_closep) struct mnl_socket *netfilter = NULL;
	bh_auto(bh_buf_free) struct bh_buf batch = { 0 };
	struct {
		struct nlmsghdr header;
		struct nlmsgerr body;
	} answer;

	if (netlink_open_family(NETLINK_NETFILTER, 0, &netfilter, err) < 0)
		return bh_err_result(err);
	append_boundary(&batch, NFNL_MSG_BATCH_BEGIN);
	bh_buf_append(&batch, requests, size);
	append_boundary(&batch, NFNL_MSG_BATCH_END);
	net_set_option(mnl_socket_get_fd(netfilter), SOL_SOCKET, SO_SNDBUFFORCE,
		       (int)bh_max(batch.size, BH_MIB));
	if (mnl_socket_sendto(netfilter, batch.data, batch.size) < 0)
		return bh_fail(err, errno, "set the nftables");
	if (recv(mnl_socket_get_fd(netfilter), &answer, sizeof(answer), MSG_DONTWAIT) >= 0)
		return bh_fail(err, -answer.body.error, "set the nftables");
	return errno == EAGAIN ? 0 : bh_fail(err, errno, "set the nftables");
}
