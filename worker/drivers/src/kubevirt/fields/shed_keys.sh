# Takes SSH keys out of every account, once. The arguments are an id for that once, and how each key's base64 ends.
# cloud-init runs this before it adds any key. It has to fit a document of 2048 bytes, and goes there without comments.
etc=/etc data=/var/lib/cloud/data
mark=$data/vmjobs-$1
shift
[ -e "$mark" ] && exit
# The files in which sshd may look for keys.
cat "$etc"/ssh/sshd_config "$etc"/ssh/sshd_config.d/*.conf 2>/dev/null | awk '
  BEGIN { ps[".ssh/authorized_keys"]; ps[".ssh/authorized_keys2"] }
  FILENAME !~ /passwd$/ {
    gsub(/["=]/, " ")
    if (tolower($1) == "authorizedkeysfile") for (i = 2; i <= NF; i++) ps[$i]
    next
  }
  {
    split($0, a, ":")
    for (p in ps) {
      gsub(/%h/, a[6], p); gsub(/%u/, a[1], p); gsub(/%U/, a[3], p)
      print (p ~ /^\// ? p : a[6] "/" p)
    }
  }' - "$etc/passwd" | while IFS= read -r file; do
  for end; do
    # In place, so that the file keeps its owner, mode and security label.
    if [ -f "$file" ] && grep -qF -e "$end" "$file"; then
      kept=$(grep -avF -e "$end" "$file")
      [ $? -le 1 ] && printf '%s\n' "$kept" >"$file" || exit
    fi
  done
done && : >"$mark"
