"""Recognises a message that summarises earlier turns, by its opening words."""

import re

_ENGLISH = re.compile(
    r"\W*(?:summary|recap)\b|.{0,200}?(?:\b(?:summary|recap) of (?:the |our |this |your )?"
    r"(?:earlier|previous|prior|conversation|chat|session|everything)|\b(?:conversation|chat|context) summary\b"
    r"|\bso far:|continued from a previous|\b(?:was|been) (?:summari[sz]ed|compacted))",
    re.IGNORECASE | re.DOTALL,
)
_ENGLISH_WORDS = ("summar", "recap", "so far:", "continued from", "compacted")
# A word for a summary, and what must stand near it. Alone, it may as well ask for a summary of something else.
_OTHER_LANGUAGES = {
    "zusammenfassung": "gespräch|unterhaltung|konversation|chat|bisher",
    "résumé": "(?:de la|de notre|des|du) (?:conversation|discussion|échange|dialogue)",
    "resumen": "conversaci|diálogo|chat",
    "resumo": "conversa|diálogo|chat",
    "riassunto": "conversazion|dialogo|chat",
    "riepilogo": "conversazion|dialogo|chat",
    "samenvatting": "gesprek|conversatie|chat",
    "podsumowanie": "rozmow|konwersacj|czat",
    "özet": "konuşma|sohbet",
    "ringkasan": "percakapan",
    "tóm tắt": "trò chuyện|hội thoại",
    **dict.fromkeys(("содержание", "резюме", "сводка"), "разговор|бесед|диалог|переписк"),
    **dict.fromkeys(("摘要", "总结", "總結", "要約"), "对话|對話|会话|聊天|会話"),
    "요약": "대화",
    "ملخص": "محادث",
    "सारांश": "बातचीत",
}
_IN_ASCII = [*filter(str.isascii, _OTHER_LANGUAGES)]
_NEAR = 40  # characters


def is_summary(text: str) -> bool:
    """The patterns are slow, so their words are looked for first."""
    opening = text[:300].lower()
    if any(map(opening.__contains__, _ENGLISH_WORDS)) and _ENGLISH.match(text):
        return True
    for word in filter(opening.__contains__, _IN_ASCII if opening.isascii() else _OTHER_LANGUAGES):
        at = opening.index(word)
        if re.search(_OTHER_LANGUAGES[word], opening[max(0, at - _NEAR) : at + len(word) + _NEAR]):
            return True
    return False
