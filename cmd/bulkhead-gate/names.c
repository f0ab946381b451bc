/*
 * The guest's queries never leave: an allowed name is looked up anew, so nothing but that name
 * goes out, and only to the resolver that the sandbox started with.
 */
#include <arpa/inet.h>
#include <netdb.h>
#include <resolv.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"
#include "dns.h"
#include "gate.h"

#define KNOWN_MAX 4096
#define ADDRESSES_MAX 64
#define SEPARATORS " \t\r"

/* Placeholders come from 198.18.0.0/15, which is not routed (RFC 2544). */
#define PLACEHOLDER_NETWORK 0xc6120000
#define PLACEHOLDER_COUNT 0x20000
#define PLACEHOLDER_FRESH_MS 60000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The addresses that lookups have given, with their names. The latest is last. */
static struct known {
	struct in6_addr address;
	char *name;
	int64_t placeholder_ms; /* when the name last failed to resolve, or 0 for a real address */
} known[KNOWN_MAX];
static size_t known_count;

/* Needs the lock. */
static void add_known(const struct in6_addr *address, const char *name, int64_t placeholder_ms)
{
	size_t old = 0;

	while (old < known_count && !(IN6_ARE_ADDR_EQUAL(&known[old].address, address) &&
				      bh_streq(known[old].name, name)))
		old++;
	if (old == KNOWN_MAX)
		old = 0;
	if (old < known_count) {
		free(known[old].name);
		memmove(&known[old], &known[old + 1], (--known_count - old) * sizeof(*known));
	}
	known[known_count++] = (struct known){ *address, bh_strdup(name), placeholder_ms };
}

static void remember(const struct in6_addr *address, const char *name)
{
	bh_guard(&lock);

	add_known(address, name, 0);
}

bool names_of(const struct in6_addr *address, unsigned index, char out[static BH_HOSTNAME_SIZE])
{
	bh_guard(&lock);

	for (size_t i = known_count; i-- > 0;) {
		if (IN6_ARE_ADDR_EQUAL(&known[i].address, address) && index-- == 0) {
			snprintf(out, BH_HOSTNAME_SIZE, "%s", known[i].name);
			return true;
		}
	}
	return false;
}

bool names_lead_to(const char *name, const struct in6_addr *address)
{
	bh_guard(&lock);

	for (size_t i = 0; i < known_count; i++)
		if (IN6_ARE_ADDR_EQUAL(&known[i].address, address) && bh_streq(known[i].name, name))
			return true;
	return false;
}

bool names_is_placeholder(const struct in6_addr *address)
{
	bh_guard(&lock);

	for (size_t i = 0; i < known_count; i++)
		if (known[i].placeholder_ms && IN6_ARE_ADDR_EQUAL(&known[i].address, address))
			return true;
	return false;
}

/* Needs the lock. */
static bool is_anothers(const struct in6_addr *address, const char *name)
{
	for (size_t i = 0; i < known_count; i++)
		if (IN6_ARE_ADDR_EQUAL(&known[i].address, address) &&
		    !bh_streq(known[i].name, name))
			return true;
	return false;
}

/* Gives a name an address of its own. It comes from a hash, so that a restart seldom changes it. */
static struct net_endpoint make_placeholder(const char *name)
{
	struct net_endpoint placeholder;
	uint32_t hash = 0;
	bh_guard(&lock);

	for (const char *c = name; *c; c++)
		hash = hash * 31 + *c;
	do
		placeholder =
			net_endpoint_ipv4(PLACEHOLDER_NETWORK + hash++ % PLACEHOLDER_COUNT, 0);
	while (is_anothers(&placeholder.address, name));
	add_known(&placeholder.address, name, bh_now_ms());
	return placeholder;
}

static bool find_fresh_placeholder(const char *name, struct net_endpoint *out)
{
	bh_guard(&lock);

	for (size_t i = 0; i < known_count; i++) {
		if (known[i].placeholder_ms && bh_streq(known[i].name, name) &&
		    bh_now_ms() - known[i].placeholder_ms < PLACEHOLDER_FRESH_MS) {
			*out = (struct net_endpoint){ known[i].address };
			return true;
		}
	}
	return false;
}

/*
 * Looks a name up, and returns a DNS response code. It asks for both families, or a name that has
 * only one would seem not to exist.
 */
static int look_up(const char *name, struct net_endpoint *out, size_t room, size_t *count)
{
	struct addrinfo *found;
	int result =
		getaddrinfo(name, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);

	if (result == EAI_NODATA)
		return ns_r_noerror;
	if (result != 0)
		return result == EAI_NONAME ? ns_r_nxdomain : ns_r_servfail;
	for (struct addrinfo *each = found; each && *count < room; each = each->ai_next)
		out[(*count)++] = net_endpoint_from_sockaddr(each->ai_addr);
	freeaddrinfo(found);
	return ns_r_noerror;
}

static int resolve(const char *name, struct net_endpoint out[static ADDRESSES_MAX], size_t *count)
{
	int code = look_up(name, out, ADDRESSES_MAX, count);

	for (size_t i = 0; i < *count; i++)
		remember(&out[i].address, name);
	return code;
}

/*
 * Resolves a name that a proxy may know if we do not. Real addresses are better, since the rules
 * about addresses can judge them. But the name server may never answer, and the guest waits 5 s.
 */
static size_t resolve_for_proxy(const char *name, struct net_endpoint out[static ADDRESSES_MAX])
{
	size_t count = 0;

	if (find_fresh_placeholder(name, out))
		return 1;
	res_init(); /* the settings are this thread's */
	_res.retry = 1;
	_res.retrans = _res.nscount > 1 ? 1 : 2;
	resolve(name, out, &count);
	res_init();
	if (count == 0)
		out[count++] = make_placeholder(name);
	return count;
}

static char *search_domains;

size_t names_find(const char *name, struct net_endpoint *out, size_t room)
{
	bh_auto(bh_freep) char *domains = bh_strdup(search_domains);
	size_t count = 0;

	look_up(name, out, room, &count);
	for (char *rest = domains; rest && count == 0;) {
		const char *domain = strsep(&rest, SEPARATORS);
		bh_auto(bh_freep) char *whole = bh_format("%s.%s", name, domain);

		if (domain[0])
			look_up(whole, out, room, &count);
	}
	return count;
}

static void relay_records(const struct dns_query *query, size_t answer_max, struct bh_buf *out)
{
	bh_auto(bh_freep) uint8_t *response = bh_alloc(NS_MAXMSG, 1);
	int size = res_query(query->name, ns_c_in, query->type, response, NS_MAXMSG);

	if (size >= 0)
		dns_answer_relay(query, response, bh_min(size, NS_MAXMSG), answer_max, out);
	else if (h_errno == NO_DATA)
		dns_answer_write(query, ns_r_noerror, NULL, 0, out);
	else
		dns_answer_write(query, h_errno == HOST_NOT_FOUND ? ns_r_nxdomain : ns_r_servfail,
				 NULL, 0, out);
}

void names_answer(const void *data, size_t size, size_t answer_max, struct bh_buf *out)
{
	struct net_endpoint addresses[ADDRESSES_MAX];
	struct dns_query query;
	int code = dns_query_parse(data, size, &query);
	size_t count = 0;

	if (code < 0)
		return;
	/* Unlike "refused", this makes a client go on to its next search domain at once. */
	if (code == ns_r_noerror && !decide_lookup(query.name, dns_host_of(&query)))
		code = ns_r_nxdomain;
	if (code == ns_r_noerror && dns_is_relayed(query.type)) {
		relay_records(&query, answer_max, out);
		return;
	}
	if (code == ns_r_noerror && (query.type == ns_t_a || query.type == ns_t_aaaa)) {
		if (proxies_cover(&gate_proxies, query.name))
			count = resolve_for_proxy(query.name, addresses);
		else
			code = resolve(query.name, addresses, &count);
	}
	dns_answer_write(&query, code, addresses, count, out);
}

/*
 * Remembers the names on a line of /etc/hosts, which a container finds in its own copy without
 * asking us.
 */
static void remember_hosts_line(char *line)
{
	const char *word = strtok_r(strsep(&line, "#"), SEPARATORS, &line);
	int family = word && strchr(word, ':') ? AF_INET6 : AF_INET;
	char name[BH_HOSTNAME_SIZE];
	struct net_endpoint host;
	struct in6_addr address;
	struct policy_reason why;

	if (!word || inet_pton(family, word, &address) != 1)
		return;
	host = net_endpoint_make(family, &address, 0);
	while ((word = strtok_r(NULL, SEPARATORS, &line)))
		if (bh_hostname_parse(word, strlen(word), name) && decide_may_look_up(name, &why))
			remember(&host.address, name);
}

static char *hosts_text;

void names_read_hosts(void)
{
	bh_auto(bh_freep) char *copy = bh_strdup(hosts_text);

	for (char *rest = copy; rest;)
		remember_hosts_line(strsep(&rest, "\n"));
}

static int write_file(int root_fd, const char *path, const char *text, struct bh_err *err)
{
	return bh_replace_file(root_fd, path, text, strlen(text), 0644, err);
}

static void read_search_domains(const char *resolv_conf)
{
	bh_auto(bh_freep) char *copy = bh_strdup(resolv_conf);

	for (char *rest = copy; rest;) {
		const char *line = strsep(&rest, "\n");
		const char *domains =
			bh_skip_prefix(line, "search") ?: bh_skip_prefix(line, "domain");

		if (domains) {
			free(search_domains);
			search_domains = bh_strdup(domains);
		}
	}
}

int names_configure(int root_fd, const Gate__Resolver *resolver, struct bh_err *err)
{
	/* The last search line wins. A domain added here would make a name that nobody allowed. */
	bh_auto(bh_freep) char *resolv_conf =
		bh_format("%s\nsearch .\n", resolver->resolv_conf ?: "");

	read_search_domains(resolver->resolv_conf);
	hosts_text = bh_strdup(resolver->hosts ?: "");
	if (mkdirat(root_fd, "etc", 0755) < 0)
		return bh_fail(err, errno, "make /etc in the jail");
	if (write_file(root_fd, "etc/nsswitch.conf", "hosts: files dns\n", err) < 0 ||
	    write_file(root_fd, "etc/host.conf", "multi on\n", err) < 0 ||
	    write_file(root_fd, "etc/resolv.conf", resolv_conf, err) < 0 ||
	    write_file(root_fd, "etc/hosts", hosts_text, err) < 0)
		return bh_err_result(err);
	names_read_hosts();
	return 0;
}
