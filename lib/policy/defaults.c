/* The names that bulkhead knows: what the host obeys, and what is likely to hold secrets. */
#include "policy/defaults.h"

#include <fnmatch.h>

#include "policy/pattern.h"

/* clang-format off */
const char *const policy_default_patterns[] = {
	/* Shells */
	".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".profile",
	".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc",
	".config/fish", ".envrc",

	/* git. A commondir would lead it to another config. */
	".git/config", ".git/config.worktree", ".git/commondir", ".git/hooks", ".git/modules/**/config",
	".git/modules/**/config.worktree", ".git/modules/**/commondir", ".git/modules/**/hooks",
	".git/worktrees/*/config.worktree", ".git/worktrees/*/commondir",
	".git/worktrees/*/modules/**/config", ".git/worktrees/*/modules/**/config.worktree",
	".git/worktrees/*/modules/**/commondir", ".git/worktrees/*/modules/**/hooks", ".gitconfig",
	".config/git", ".gitmodules", ".githooks", ".husky", ".pre-commit-config.yaml",

	/* Agents */
	"AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", ".cursorrules",
	".windsurfrules", ".clinerules", "copilot-instructions.md", ".github/instructions",
	".github/prompts", ".github/agents", ".mcp.json", ".aider.conf.yml", ".agents", ".claude",
	".codex", ".continue", ".cursor", ".gemini", ".roo", ".windsurf",

	/* Editors */
	".vscode", "*.code-workspace", ".idea", ".zed", ".devcontainer", ".devcontainer.json",
	".exrc", ".nvim.lua", ".nvimrc", ".vimrc", ".dir-locals.el",

	/* Changes that wait for review, whose names protocol/held.h gives */
	".bulkhead-held*",
	NULL,
};

const char *const policy_held_patterns[] = {
	/* Shells, and what they load on entering a folder */
	".bash_completion", ".mkshrc", ".login", ".inputrc", ".xonshrc", ".tmux.conf", ".direnv",
	".direnvrc", ".envrc.*", ".autoenv", ".autoenv.zsh", ".autoenv_leave.zsh", ".ondirrc",
	".shadowenv.d", ".config/direnv", ".config/nushell", ".config/powershell",
	".config/autostart", ".config/environment.d", ".config/systemd", ".ssh/config", ".ssh/rc",
	".ssh/authorized_keys",

	/* What an unfinished git command will run, and other version control */
	"rebase-merge/git-rebase-todo", "rebase-merge/strategy", "rebase-merge/strategy_opts",
	"rebase-merge/gpg_sign_opt", "rebase-apply/strategy", "rebase-apply/strategy_opts",
	"rebase-apply/apply-opt", ".git/**/sequencer/todo", ".git/**/sequencer/opts", ".lfsconfig",
	".tigrc", ".lazygit.yml", ".git/lazygit.yml", ".hg/hgrc", ".hg/hgrc-not-shared",
	".hg/sharedpath", ".hgrc", ".hgsub", ".sl/config", ".jj/repo/config.toml",
	".jj/workspace-config.toml",

	/* Managers of git's hooks */
	".pre-commit-config.yml", "prek.toml", "lefthook.*", ".lefthook", ".lefthook.*",
	"lefthook-local.*", ".lefthook-local", ".lefthook-local.*", ".config/lefthook*", ".huskyrc*",
	"husky.config.*", ".lintstagedrc*", "lint-staged.config.*", ".simple-git-hooks.*",
	"simple-git-hooks.*", ".overcommit.yml", ".git-hooks", ".cargo-husky", "captainhook.json",
	"grumphp.yml", "hk.pkl", ".trunk/trunk.yaml",

	/* Continuous integration */
	".github/workflows", ".github/actions", ".github/dependabot.yml", ".github/dependabot.yaml",
	".gitlab-ci.yml", ".gitlab/ci", ".gitea/workflows", ".forgejo/workflows", ".circleci",
	".buildkite", ".travis.yml", ".drone.yml", ".woodpecker", ".woodpecker.yml",
	".woodpecker.yaml", ".cirrus.yml", ".cirrus.star", ".semaphore", ".teamcity", ".tekton",
	".builds", ".build.yml", "Jenkinsfile", "azure-pipelines.yml", "azure-pipelines.yaml",
	".azure-pipelines", "bitbucket-pipelines.yml", "appveyor.yml", ".appveyor.yml",
	"cloudbuild.yaml", "cloudbuild.yml", "buildspec.yml", ".readthedocs.yaml", ".readthedocs.yml",
	".gitpod.yml", ".actrc",

	/* Package managers */
	".npmrc", ".yarnrc", ".yarnrc.*", ".yarn/plugins", ".yarn/releases", ".yarn/sdks",
	".pnpmfile.*", "pnpmfile.js", "pnpm-workspace.yaml", ".corepack.env", "bunfig.toml",
	".bunfig.toml", ".bowerrc", ".cargo/config", ".cargo/config.toml", "pip.conf", "pip.ini",
	".pypirc", ".pydistutils.cfg", "uv.toml", "poetry.toml", "pdm.toml", ".pdm-python",
	".pdm-plugins", ".condarc", ".mambarc", ".pixi/config.toml", ".bundle/config",
	".bundle/plugin", ".gemrc", "gradle/wrapper", "gradle/gradle-daemon-jvm.properties",
	".gradle/init.gradle", ".gradle/init.gradle.kts", ".gradle/init.d", ".mvn", ".m2/settings.xml",
	".sbtopts", ".jvmopts", ".bazelrc", ".bazeliskrc", ".bazelversion", "tools/bazel",
	"nuget.config", ".config/dotnet-tools.json", ".terraformrc",

	/* Version managers */
	".tool-versions", "mise.toml", "mise.*.toml", ".mise.toml", ".mise.*.toml", ".mise",
	"mise/config.toml", "mise/config.*.toml", "mise/conf.d", ".config/mise", ".config/mise.toml",
	".config/mise.*.toml", ".rtx.toml", ".prototools", ".nvmrc", ".node-version",
	".python-version", ".ruby-version", ".ruby-gemset", ".ruby-env", ".rvmrc", ".rbenv-vars",
	".versions.conf", ".java-version", ".sdkmanrc", ".go-version", ".terraform-version",
	".swift-version", "rust-toolchain", "rust-toolchain.toml", "aqua.yaml", ".aqua.yaml",
	"devbox.json", "devenv.nix", ".flox/env",

	/* Debuggers and interpreters that read the working directory */
	".gdbinit", ".lldbinit", ".pdbrc", ".irbrc", ".pryrc", ".rdbgrc", ".Rprofile", ".Renviron",
	".ghci", ".iex.exs", ".ocamlinit", ".octaverc", ".psysh.php", ".latexmkrc", "latexmkrc",

	/* Agents */
	"AGENT.md", "QWEN.md", "WARP.md", "CRUSH.md", ".claude.json", ".claude-plugin",
	".github/chatmodes", ".github/copilot", ".github/hooks", ".github/skills", ".aiassistant",
	".aider.model.settings.yml", ".amazonq", ".amp", ".augment", ".augment-guidelines", ".cline",
	".continuerc.json", ".crush.json", "crush.json", ".factory", ".goose", ".goosehints", ".junie",
	".kilocode", ".kilocodemodes", ".kiro", ".opencode", "opencode.json", "opencode.jsonc",
	".openhands", ".qwen", ".roomodes", ".roorules*", ".rules", ".trae",

	/* Editors, and the language servers that they start */
	".lazy.lua", ".neoconf.json", ".lvimrc", ".gvimrc", ".vim", ".config/nvim", ".vimspector.json",
	".dir-locals-2.el", ".emacs", ".emacs.d", ".helix", ".fleet", ".run", ".theia", ".kakrc",
	".kateproject", "*.sublime-project", ".externalToolBuilders", ".clangd", ".ccls",
	".luarc.json", ".ycm_extra_conf.py", "rust-analyzer.toml",
	NULL,
};

static const char *const dependency_folders[] = {
	"node_modules", "bower_components", "jspm_packages", ".pnpm-store", "site-packages",
	"dist-packages", "__pypackages__", "vendor", "Pods", "_deps", NULL,
};

/* The starts of the patterns that a shell or version control obeys in any folder. */
static const char *const obeyed_anywhere[] = {
	".envrc", ".direnv", ".git/", "rebase-", ".hg/", ".sl/", ".jj/", NULL,
};

static const char *const env_files[] = {
	".env", ".env.*", ".env-*", ".env_*", "*.env", ".dev.vars", ".dev.vars.*", ".envrc.local",
	".envrc.private", NULL,
};

static const char *const env_templates[] = {
	"*example*", "*sample*", "*template*", "*.tmpl", "*.tpl", "*.dist", "*.defaults", "*.schema",
	"*.ts", "*.js", "*.md", NULL,
};
/* clang-format on */

static bool any_default(bool (*test)(const char *text, const char *pattern), const char *text)
{
	const char *const *const lists[] = { policy_default_patterns, policy_held_patterns };

	for (size_t i = 0; i < bh_countof(lists); i++)
		for (const char *const *pattern = lists[i]; *pattern; pattern++)
			if (test(text, *pattern))
				return true;
	return false;
}

static bool is_covered(const char *path, const char *pattern)
{
	return policy_pattern_match(pattern, path) == POLICY_MATCH_PROTECTED;
}

bool policy_lifts_defaults(const char *entry)
{
	return any_default(policy_pattern_lifts, entry);
}

bool policy_defaults_cover(const char *path)
{
	return any_default(is_covered, path);
}

static bool is_dependency_folder(const char *name, size_t length)
{
	for (const char *const *folder = dependency_folders; *folder; folder++)
		if (strlen(*folder) == length && strncasecmp(*folder, name, length) == 0)
			return true;
	return false;
}

const char *policy_enter_dependencies(const char *path)
{
	while (*(path += strspn(path, "/"))) {
		const char *name = path;

		path += strcspn(path, "/");
		if (is_dependency_folder(name, (size_t)(path - name)))
			return path;
	}
	return NULL;
}

size_t policy_project_length(const char *path)
{
	const char *end = policy_enter_dependencies(path) ?: strchr(path, '\0');
	const char *git = strstr(path, "/.git/");

	return (size_t)((git && git < end ? git + strlen("/.git") : end) - path);
}

bool policy_spares_dependencies(const char *pattern)
{
	for (const char *const *start = obeyed_anywhere; *start; start++)
		if (bh_skip_prefix(pattern, *start))
			return false;
	return true;
}

static bool matches_any(const char *const *globs, const char *name)
{
	while (*globs && fnmatch(*globs, name, FNM_CASEFOLD) != 0)
		globs++;
	return *globs;
}

bool policy_is_env_file(const char *name)
{
	return matches_any(env_files, name) && !matches_any(env_templates, name);
}
