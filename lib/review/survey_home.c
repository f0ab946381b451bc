/* The user's start-up files, which a manager of dotfiles links into a folder that may be a root. */
#include "base/alloc.h"
#include "review/survey.h"

/* clang-format off */
static const char *const shell_files[] = {
	".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases",
	".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout", ".kshrc", ".xprofile", ".xinitrc",
	".xsessionrc", ".config/fish/config.fish", ".config/zsh/.zshrc",
};

/* Folders of settings. Others, such as .cache, are often links to a larger disk. */
static const char *const folders[] = {
	".aws", ".bash", ".bashrc.d", ".bash_completion.d", ".claude", ".codex", ".cursor", ".docker",
	".doom.d", ".emacs.d", ".gemini", ".gnupg", ".kube", ".oh-my-zsh/custom", ".profile.d",
	".ssh", ".tmux", ".vim", ".zsh", ".zshrc.d", ".cargo/config.toml", ".gradle/init.d",
	".gradle/init.gradle", ".m2/settings.xml", ".local/share/applications",
	".local/share/bash-completion", ".local/share/systemd",
};
/* clang-format on */

/* Each names a file or folder from which programs take their settings. */
static const char *const variables[] = { "BASH_ENV", "ENV", "PYTHONSTARTUP", "XDG_CONFIG_HOME",
					 "ZDOTDIR" };

static void add_dotfiles(struct review_survey *survey, const char *home)
{
	bh_auto(review_paths_free) struct review_paths names = { 0 };

	review_list_folder(home, &names);
	for (size_t i = 0; i < names.count; i++) {
		const char *name = names.items[i];
		bh_auto(bh_freep) char *target = NULL;

		if (name[0] != '.' || !S_ISLNK(review_mode(home, name)))
			continue;
		target = review_survey_follow(survey, home, name, NULL);
		if (!S_ISDIR(review_stat(target).st_mode))
			review_survey_add(survey, home, name);
	}
}

/* What such a file runs by a relative path, or after a variable, usually lies beside it. */
static void add_shell_file(struct review_survey *survey, const char *folder, const char *name)
{
	bh_auto(bh_freep) char *path = review_survey_follow(survey, folder, name, NULL);
	bh_auto(bh_freep) char *parent = review_parent(path);

	review_survey_script(survey, parent, path);
}

void review_survey_home(struct review_survey *survey, const char *home)
{
	bh_auto(bh_freep) char *real = review_survey_follow(survey, "/", home, NULL);

	add_dotfiles(survey, real);
	review_survey_add(survey, real, ".config");
	for (size_t i = 0; i < bh_countof(folders); i++)
		review_survey_add(survey, real, folders[i]);
	for (size_t i = 0; i < bh_countof(variables); i++) {
		const char *value = getenv(variables[i]);

		if (value && value[0] == '/' && !bh_streq(value, home))
			review_survey_add(survey, real, value);
	}
	for (size_t i = 0; i < bh_countof(shell_files); i++)
		add_shell_file(survey, real, shell_files[i]);
}
