#include "policy/set.h"

#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"

struct pattern {
	char *text;	   /* is folded */
	bool of_project;   /* see policy_project_length */
	bool starts_above; /* it may start to match above the tree's top */
};

/* One of the set's exact paths, or a folder above one. */
struct member {
	char *path;
	enum policy_match match;
};

struct policy_set {
	Policy__FileSet *files;
	char *host_top; /* is folded, as are the members */
	struct pattern *patterns;
	size_t pattern_count;
	struct member *members; /* sorted */
	size_t member_count;
};

static void add_pattern(struct policy_set *set, const char *text, bool of_project)
{
	enum policy_match top = policy_pattern_match(text, set->host_top);

	set->patterns[set->pattern_count++] = (struct pattern){
		policy_fold(text),
		of_project,
		top == POLICY_MATCH_ANCESTOR || policy_pattern_spans(text, set->host_top),
	};
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(((const struct member *)a)->path, ((const struct member *)b)->path);
}

/* Of the members with one path, the strictest comes first. */
static int compare_members(const void *a, const void *b)
{
	const struct member *x = a, *y = b;

	return compare_paths(x, y) ?: (int)y->match - (int)x->match;
}

static void list_with_ancestors(struct bh_buf *list, const char *exact)
{
	bh_auto(bh_freep) char *path = policy_fold(exact);
	struct member member = { bh_strdup(path), POLICY_MATCH_PROTECTED };

	bh_buf_append(list, &member, sizeof(member));
	for (char *slash; (slash = strrchr(path, '/'));) {
		*slash = '\0';
		member = (struct member){ bh_strdup(path), POLICY_MATCH_ANCESTOR };
		bh_buf_append(list, &member, sizeof(member));
	}
}

static void add_members(struct policy_set *set)
{
	struct bh_buf list = { 0 };
	struct member *members;

	for (size_t i = 0; i < set->files->n_paths; i++)
		list_with_ancestors(&list, set->files->paths[i]);
	members = set->members = (struct member *)list.data;
	if (!members)
		return;
	qsort(members, list.size / sizeof(*members), sizeof(*members), compare_members);
	for (size_t i = 0; i < list.size / sizeof(*members); i++) {
		if (i > 0 && compare_paths(&members[i], &members[set->member_count - 1]) == 0)
			free(members[i].path);
		else
			members[set->member_count++] = members[i];
	}
}

struct policy_set *policy_set_new(const Policy__FileSet *files, const char *host_top)
{
	struct policy_set *set = bh_new(struct policy_set);

	set->files = bh_message_copy(files);
	set->host_top = policy_fold(bh_streq(host_top, "/") ? "" : host_top);
	set->patterns =
		bh_alloc(files->n_patterns + files->n_project_patterns, sizeof(struct pattern));
	for (size_t i = 0; i < files->n_patterns; i++)
		add_pattern(set, files->patterns[i], false);
	for (size_t i = 0; i < files->n_project_patterns; i++)
		add_pattern(set, files->project_patterns[i], true);
	add_members(set);
	return set;
}

void policy_set_free(struct policy_set *set)
{
	if (!set)
		return;
	for (size_t i = 0; i < set->pattern_count; i++)
		free(set->patterns[i].text);
	for (size_t i = 0; i < set->member_count; i++)
		free(set->members[i].path);
	free(set->patterns);
	free(set->members);
	free(set->host_top);
	bh_message_free(set->files);
	free(set);
}

static enum policy_match find_member(const struct policy_set *set, char *path)
{
	const struct member *found = bsearch(&(struct member){ path }, set->members,
					     set->member_count, sizeof(*found), compare_paths);

	return found ? found->match : POLICY_MATCH_NONE;
}

static enum policy_match match_members(const struct policy_set *set, const char *path)
{
	bh_auto(bh_freep) char *rest = set->members ? bh_strdup(path) : NULL;
	enum policy_match own = rest ? find_member(set, rest) : POLICY_MATCH_NONE;

	for (char *slash; rest && (slash = strrchr(rest, '/'));) {
		*slash = '\0';
		if (find_member(set, rest) == POLICY_MATCH_PROTECTED)
			return POLICY_MATCH_PROTECTED;
	}
	return own;
}

/* Rules most patterns out by their first three letters. parts points to each part of a path. */
static bool may_start_in(const char *pattern, const char *const *parts)
{
	for (; *parts; parts++) {
		size_t same = 0;

		while (same < 3 && pattern[same] && pattern[same] == (*parts)[same])
			same++;
		if (same == 3 || !pattern[same] || pattern[same] == '*' || pattern[same] == '/')
			return true;
	}
	return false;
}

static const char **list_parts(const char *path)
{
	const char **parts = bh_alloc(strlen(path) + 1, sizeof(*parts));

	for (size_t count = 0; (path = strchr(path, '/'));)
		parts[count++] = ++path;
	return parts;
}

/* Matches one kind of pattern against the first bytes of a folded path. */
static enum policy_match match_patterns(const struct policy_set *set, bool of_project,
					const char *path, size_t length)
{
	bh_auto(bh_freep) char *whole = bh_format("%s%.*s", set->host_top, (int)length, path);
	const char *inside = whole + strlen(set->host_top);
	bh_auto(bh_freep) const char **parts = list_parts(inside);
	enum policy_match best = POLICY_MATCH_NONE;

	for (size_t i = 0; i < set->pattern_count && best != POLICY_MATCH_PROTECTED; i++) {
		const struct pattern *pattern = &set->patterns[i];
		const char *subject = pattern->starts_above ? whole : inside;
		enum policy_match found;

		if (pattern->of_project != of_project ||
		    !(pattern->starts_above || may_start_in(pattern->text, parts)))
			continue;
		found = policy_pattern_reach(pattern->text, subject);
		best = bh_max(best, found);
	}
	return best;
}

enum policy_match policy_set_match(const struct policy_set *set, const char *path)
{
	bh_auto(bh_freep) char *folded = policy_fold(path);
	enum policy_match exact = match_members(set, folded),
			  anywhere = match_patterns(set, false, folded, strlen(folded)),
			  project =
				  match_patterns(set, true, folded, policy_project_length(folded));

	return bh_max(exact, bh_max(anywhere, project));
}

bool policy_set_has_env_file(const struct policy_set *set, const char *path)
{
	bh_auto(bh_freep) char *folded = set->files->env_files ? policy_fold(path) : NULL;
	const char *slash = folded ? strrchr(folded, '/') : NULL;

	if (!slash || !policy_is_env_file(slash + 1) || folded[policy_project_length(folded)])
		return false;
	for (size_t i = 0; i < set->files->n_env_exceptions; i++) {
		const char *entry = set->files->env_exceptions[i];

		if (entry[0] == '/' || !entry[0]
			    ? bh_path_within(path, entry)
			    : policy_pattern_match(entry, path) == POLICY_MATCH_PROTECTED)
			return false;
	}
	return true;
}
