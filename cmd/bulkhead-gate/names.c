/*
 * The guest's queries never leave: an allowed name is looked up anew, so nothing but that name
 * goes out, and only to the resolver that the sandbox started with.
 */
#include <arpa/inet.h>
#include <netdb.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/thread.h"
#include "dns.h"
#include "gate.h"

#define KNOWN_MAX 4096
#define ADDRESSES_MAX 64
#define SEPARATORS " \t\r"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The addresses that lookups have given, with their names. The latest is last. */
static struct known {
	struct in6_addr address;
	char *name;
} known[KNOWN_MAX];
static size_t known_count;

static void remember(const struct in6_addr *address, const char *name)
{
	size_t old = 0;
	bh_guard(&lock);

	while (old < known_count && !(IN6_ARE_ADDR_EQUAL(&known[old].address, address) &&
				      bh_streq(known[old].name, name)))
		old++;
	if (old == KNOWN_MAX)
		old = 0;
	if (old < known_count) {
		free(known[old].name);
		memmove(&known[old], &known[old + 1], (--known_count - old) * sizeof(*known));
	}
	known[known_count++] = (struct known){ *address, bh_strdup(name) };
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

/*
 * Looks a name up, and returns a DNS response code. It asks for both families, or a name that has
 * only one would seem not to exist.
 */
static int resolve(const char *name, struct net_endpoint *out, size_t *count)
{
	struct addrinfo *found;
	int result =
		getaddrinfo(name, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);

	if (result == EAI_NODATA)
		return ns_r_noerror;
	if (result != 0)
		return result == EAI_NONAME ? ns_r_nxdomain : ns_r_servfail;
	for (struct addrinfo *each = found; each && *count < ADDRESSES_MAX; each = each->ai_next) {
		out[*count] = net_endpoint_from_sockaddr(each->ai_addr);
		remember(&out[(*count)++].address, name);
	}
	freeaddrinfo(found);
	return ns_r_noerror;
}

void names_answer(const void *data, size_t size, struct bh_buf *out)
{
	struct net_endpoint addresses[ADDRESSES_MAX];
	struct dns_query query;
	int code = dns_query_parse(data, size, &query);
	size_t count = 0;

	if (code < 0)
		return;
	/* Unlike "refused", this makes a client go on to its next search domain at once. */
	if (code == ns_r_noerror && !decide_lookup(query.name))
		code = ns_r_nxdomain;
	if (code == ns_r_noerror && (query.type == ns_t_a || query.type == ns_t_aaaa))
		code = resolve(query.name, addresses, &count);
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

int names_configure(int root_fd, const Gate__Resolver *resolver, struct bh_err *err)
{
	/* The last search line wins. A domain added here would make a name that nobody allowed. */
	bh_auto(bh_freep) char *resolv_conf =
		bh_format("%s\nsearch .\n", resolver->resolv_conf ?: "");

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
