import "./charts.js";
import "./drawer.js";
import "./filters.js";
import "./live.js";
