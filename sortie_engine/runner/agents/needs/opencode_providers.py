"""The providers that OpenCode knows by itself, as far as Sortie knows them too."""

from typing import NamedTuple


class Provider(NamedTuple):
    url: str
    variables: tuple[str, ...] = ()  # Those that may hold its key.
    url_variable: str = ""


_GOOGLE_KEYS = "GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"
PROVIDERS = {
    "anthropic": Provider(
        "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL"
    ),
    "cerebras": Provider("https://api.cerebras.ai", ("CEREBRAS_API_KEY",)),
    "deepinfra": Provider("https://api.deepinfra.com", ("DEEPINFRA_API_KEY",)),
    "deepseek": Provider("https://api.deepseek.com", ("DEEPSEEK_API_KEY",)),
    "fireworks-ai": Provider("https://api.fireworks.ai/inference", ("FIREWORKS_API_KEY",)),
    "google": Provider("https://generativelanguage.googleapis.com", _GOOGLE_KEYS),
    "groq": Provider("https://api.groq.com", ("GROQ_API_KEY",)),
    "huggingface": Provider("https://router.huggingface.co"),
    "minimax": Provider("https://api.minimax.io", ("MINIMAX_API_KEY",)),
    "mistral": Provider("https://api.mistral.ai", ("MISTRAL_API_KEY",)),
    "moonshotai": Provider("https://api.moonshot.ai", ("MOONSHOT_API_KEY",)),
    "openai": Provider("https://api.openai.com", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "opencode": Provider("https://opencode.ai", ("OPENCODE_API_KEY",)),
    "opencode-go": Provider("https://opencode.ai", ("OPENCODE_API_KEY",)),
    "openrouter": Provider("https://openrouter.ai/api", ("OPENROUTER_API_KEY",)),
    "togetherai": Provider("https://api.together.xyz", ("TOGETHER_API_KEY",)),
    "vercel": Provider("https://ai-gateway.vercel.sh", ("AI_GATEWAY_API_KEY",)),
    "xai": Provider("https://api.x.ai", ("XAI_API_KEY",)),
    "zai": Provider("https://api.z.ai/api", ("ZHIPU_API_KEY",)),
    "zai-coding-plan": Provider("https://api.z.ai/api", ("ZHIPU_API_KEY",)),
}
