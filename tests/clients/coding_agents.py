"""How to run each coding agent once, with a throw-away home and all that would reach the internet turned off."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness import KEY, run
from wire import Call, Json

PROMPT = "Read the diary, then tell me how to get into the cellar."
PI_MODEL = "gpt-6.2-sol"
OPENCODE_MODEL = "gpt-5.6-terra"
CLAUDE_CODE_VARIABLES = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}
PI_VARIABLES = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1", "OPENAI_API_KEY": KEY}
GEMINI_MODEL = "gemini-3.1-pro-preview-customtools"
GEMINI_VARIABLES = {"GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
GEMINI_OPTIONS = ["--approval-mode=yolo", "--prompt"]
CODEX_FEATURES_OFF = [
    "api_key_model_discovery",
    "apps",
    "daemon_auto_start",
    "daemon_updates",
    "plugins",
    "remote_plugin",
    "unbounded_connection_retries",
]
CODEX_OPTIONS = [
    "--strict-config",
    "--skip-git-repo-check",
    "--config=check_for_update_on_startup=false",
    "--config=analytics.enabled=false",
    "--config=feedback.enabled=false",
    "--config=otel.metrics_exporter=none",
    *(f"--config=features.{feature}=false" for feature in CODEX_FEATURES_OFF),
]


@dataclass(frozen=True)
class Agent:
    run: Callable[[str, Path, Path], str]
    """From a base URL, a home and a working folder to the final answer."""
    model: str
    """The program's default. What it sends depends on the name."""
    shell: Callable[[str, str], Call]
    """From an id and a command to the call that runs it."""
    rule_file: str = "AGENTS.md"
    first_calls: tuple[Call, ...] = ()
    """Calls of its other tools, before the first compaction."""
    last_calls: tuple[Call, ...] = ()
    """The same, after the last."""
    loads_tool: bool = False
    base_path: str = "/v1"
    password_at: tuple[int, int] = (0, 100)
    """The page and the line. Gemini CLI itself cuts the middle out of old outputs."""


def program(name: str) -> Path:
    return Path(os.environ["NODE_PATH"], ".bin", name)


def run_claude_code(url: str, home: Path, folder: Path, tool_search: bool = False) -> str:
    variables = {"HOME": str(home), "ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_API_KEY": KEY}
    if tool_search:
        variables["ENABLE_TOOL_SEARCH"] = "true"
    return run([program("claude"), "--print", PROMPT], folder, variables | CLAUDE_CODE_VARIABLES)


def run_codex(url: str, home: Path, folder: Path) -> str:
    provider = f'name="weir", base_url="{url}", env_key="OPENAI_API_KEY", request_max_retries=0, stream_max_retries=0'
    options = [*CODEX_OPTIONS, "--config=model_provider=weir", f"--config=model_providers.weir={{{provider}}}"]
    return run([program("codex"), "exec", *options, PROMPT], folder, {"HOME": str(home), "OPENAI_API_KEY": KEY})


def opencode_variables(config: Json) -> dict[str, str]:
    turned_off = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]
    variables = {f"OPENCODE_DISABLE_{feature}": "1" for feature in turned_off}
    variables |= {"OPENAI_API_KEY": KEY, "OPENCODE_CONFIG_CONTENT": json.dumps(config | {"share": "disabled"})}
    # opencode has no switch for installing its plugin library at start-up.
    return variables | {"npm_config_offline": "true"}


def run_opencode(url: str, home: Path, folder: Path, chat: bool = False) -> str:
    config: Json = {"enabled_providers": ["weir" if chat else "openai"]}
    if chat:
        options = {"baseURL": url, "apiKey": "{env:OPENAI_API_KEY}"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {OPENCODE_MODEL: {}}}
        config["provider"] = {"weir": provider}
    variables = opencode_variables(config) | {"HOME": str(home), "OPENAI_BASE_URL": url}
    return run([program("opencode"), "run", PROMPT], folder, variables)


def run_pi(url: str, home: Path, folder: Path, chat: bool = False, options: tuple[str, ...] = ()) -> str:
    providers: Json = {"openai": {"baseUrl": url}}
    if chat:
        models = [{"id": PI_MODEL}]
        providers = {
            "weir": {"baseUrl": url, "api": "openai-completions", "apiKey": "OPENAI_API_KEY", "models": models}
        }
        options = ("--model", f"weir/{PI_MODEL}")
    settings = home / ".pi/agent"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "models.json").write_text(json.dumps({"providers": providers}))
    return run([program("pi"), *options, "--print", PROMPT], folder, PI_VARIABLES | {"HOME": str(home)})


def run_gemini(url: str, home: Path, folder: Path) -> str:
    write_gemini_settings(home, {"security": {"auth": {"selectedType": "gemini-api-key"}}})
    variables = GEMINI_VARIABLES | {"HOME": str(home), "GOOGLE_GEMINI_BASE_URL": url.removesuffix("/v1")}
    return run([program("gemini"), *GEMINI_OPTIONS, PROMPT], folder, variables)


def write_gemini_settings(home: Path, more: Json) -> None:
    settings = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    (home / ".gemini").mkdir(exist_ok=True)
    (home / ".gemini/settings.json").write_text(json.dumps(settings | more))


def bash(tool: str, call_id: str, command: str) -> Call:
    return Call(call_id, tool, {"command": command})


def codex_shell(call_id: str, command: str) -> Call:
    """Codex's default model reaches the shell through JavaScript."""
    arguments = json.dumps({"cmd": command, "login": False})
    return Call(call_id, "exec", f"text((await tools.exec_command({arguments})).output);")


CLAUDE_CODE = Agent(run_claude_code, "claude-opus-5-6", partial(bash, "Bash"), rule_file="CLAUDE.md")
AGENTS = {
    "claude-code": CLAUDE_CODE,
    "claude-code-tool-search": replace(
        CLAUDE_CODE,
        run=partial(run_claude_code, tool_search=True),
        first_calls=(Call("call_load", "ToolSearch", {"query": "select:CronList", "max_results": 1}),),
        last_calls=(Call("call_loaded", "CronList", {}),),
        loads_tool=True,
    ),
    "codex": Agent(
        run_codex,
        "gpt-6.3-astra",
        codex_shell,
        first_calls=(Call("call_models", "list_agent_models", {}),),
        last_calls=(Call("call_sleep", "sleep", {"duration_ms": 1}, namespace="clock"),),
    ),
    "gemini-cli": Agent(
        run_gemini, GEMINI_MODEL, partial(bash, "run_shell_command"), "GEMINI.md", base_path="", password_at=(10, 4)
    ),
    "opencode-responses": Agent(run_opencode, OPENCODE_MODEL, partial(bash, "bash")),
    "opencode-chat": Agent(partial(run_opencode, chat=True), OPENCODE_MODEL, partial(bash, "bash")),
    "pi-responses": Agent(run_pi, PI_MODEL, partial(bash, "bash")),
    "pi-chat": Agent(partial(run_pi, chat=True), PI_MODEL, partial(bash, "bash")),
}
