import "./charts.js";
import "./drawer.js";
import "./filters.js";
import "./live.js";

// On a phone the last tabs are out of sight.
const tabs = document.querySelector(".tabs");
if (matchMedia("(width <= 50rem)").matches) tabs.scrollLeft = tabs.querySelector("[aria-current]")?.offsetLeft - 100;
