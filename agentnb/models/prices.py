"""Published prices, from the table that ships with genai-prices."""

from functools import cache


@cache
def published(name: str, endpoint: str) -> tuple[float, float] | None:
    """Dollars for a million input and output tokens. An unknown server is taken for a proxy of OpenAI."""
    from genai_prices import Usage, calc_price

    # A small usage stays below the tiers for long prompts.
    usage = Usage(input_tokens=1000, output_tokens=1000)
    for provider in ({"provider_api_url": endpoint}, {"provider_id": "openai"}):
        try:
            price = calc_price(usage, name, **provider)  # type: ignore[call-overload]
        except LookupError:
            continue
        return float(price.input_price * 1000), float(price.output_price * 1000)
    return None


def cost(rates: tuple[float, float] | None, input_tokens: int | None, output_tokens: int | None) -> float | None:
    if rates is None or input_tokens is None or output_tokens is None:
        return 0.0 if rates == (0, 0) else None
    return (input_tokens * rates[0] + output_tokens * rates[1]) / 1e6
