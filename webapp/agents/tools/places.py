"""Everyday names for time zones that the IANA database does not carry. Keys are folded."""

_NAMES = {
    "UTC": "z, gmt, coordinated universal time, greenwich mean time",
    "Africa/Casablanca": "rabat, marrakesh",
    "Africa/Johannesburg": "sast, cape town, pretoria, durban",
    "Africa/Lagos": "wat, abuja",
    "Africa/Nairobi": "eat",
    "America/Anchorage": "akst, akdt",
    "America/Chicago": "ct, cdt, central, central time, austin, dallas, houston, minneapolis, "
    "nashville, new orleans, san antonio",
    "America/Denver": "mt, mdt, mountain, mountain time, salt lake city",
    "America/Edmonton": "calgary",
    "America/Los_Angeles": "pt, pst, pdt, pacific, pacific time, pacific standard time, "
    "california, la, las vegas, san diego, san francisco, seattle, washington state",
    "America/New_York": "et, est, edt, eastern, eastern time, eastern standard time, atlanta, "
    "boston, miami, new york city, nyc, orlando, philadelphia, washington dc, washington d c",
    "America/Sao_Paulo": "brt, brasilia, rio, rio de janeiro",
    "America/Toronto": "ottawa, quebec city",
    "Asia/Dubai": "abu dhabi, uae",
    "Asia/Ho_Chi_Minh": "hanoi, ho chi minh city",
    "Asia/Hong_Kong": "hkt",
    "Asia/Jerusalem": "tel aviv",
    "Asia/Karachi": "pkt, islamabad, lahore",
    "Asia/Kolkata": "india standard time, bangalore, bengaluru, chennai, delhi, mumbai, new delhi",
    "Asia/Qatar": "doha",
    "Asia/Seoul": "kst, busan, korea, south korea",
    "Asia/Shanghai": "china, beijing, chengdu, guangzhou, shenzhen",
    "Asia/Singapore": "sgt",
    "Asia/Tokyo": "jst, japan standard time, kyoto, osaka",
    "Australia/Adelaide": "acst, acdt",
    "Australia/Perth": "awst",
    "Australia/Sydney": "aedt",
    "Europe/Athens": "eest",
    "Europe/Berlin": "cologne, frankfurt, hamburg, munich",
    "Europe/Istanbul": "ankara",
    "Europe/Kyiv": "ukraine",
    "Europe/London": "uk, united kingdom, britain, england, scotland, wales, edinburgh, glasgow, "
    "manchester",
    "Europe/Madrid": "spain, barcelona",
    "Europe/Moscow": "msk",
    "Europe/Paris": "cest, central european time, lyon, marseille",
    "Europe/Rome": "milan, naples, venice",
    "Europe/Zurich": "bern, geneva",
    "Pacific/Auckland": "nzst, nzdt, new zealand, wellington",
}
_AMBIGUOUS = {
    "aest": "Australia/Sydney Australia/Brisbane",
    "ast": "America/Halifax America/Puerto_Rico Asia/Riyadh",
    "bst": "Europe/London Asia/Dhaka",
    "cst": "America/Chicago Asia/Shanghai America/Havana",
    "gst": "Asia/Dubai Atlantic/South_Georgia",
    "ist": "Asia/Kolkata Europe/Dublin Asia/Jerusalem",
    "mst": "America/Denver America/Phoenix",
    "sst": "Asia/Singapore Pacific/Pago_Pago",
    "cordoba": "America/Argentina/Cordoba Europe/Madrid",
    "georgia": "Asia/Tbilisi America/New_York",
    "san jose": "America/Los_Angeles America/Costa_Rica",
    "san juan": "America/Puerto_Rico America/Argentina/San_Juan",
    "victoria": "Australia/Melbourne America/Vancouver Indian/Mahe",
    "washington": "America/New_York America/Los_Angeles",
    "west": "Europe/Lisbon Australia/Perth",
    **dict.fromkeys(
        ("america", "us", "usa", "united states"),
        "America/New_York America/Chicago America/Denver America/Los_Angeles",
    ),
}

PLACES = {name: [zone] for zone, names in _NAMES.items() for name in names.split(", ")} | {
    name: zones.split() for name, zones in _AMBIGUOUS.items()
}
